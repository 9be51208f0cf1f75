// ONNX's RNN, GRU and LSTM, unrolled. The input's part of every gate is one product for all steps.
#include <algorithm>

#include "base/fail.h"
#include "job/excerpt.h"
#include "job/limits.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

// One direction of a node.
class Direction {
 public:
  Direction(const Call& call, int index, int gates, const Names& usual_activations)
      : c_(call), index_(index), hidden_(call[2].size(-1)), gates_(gates) {
    const AttributeProto* given = call.Find("activations");
    const Names all =
        given != nullptr ? Names(given->strings().begin(), given->strings().end()) : Names();
    for (size_t i = 0; i < usual_activations.size(); ++i) {
      activations_.push_back(all.empty() ? usual_activations[i]
                                         : all.at(index * usual_activations.size() + i));
    }
  }

  Array Own(size_t input) const { return Take(c_[input], 0, index_); }
  // Of the input's product, or else of the state's.
  std::optional<Array> Bias(bool of_input) const {
    if (!c_.Has(3)) return std::nullopt;
    return Slice(Own(3), 0, of_input ? 0 : gates_ * hidden_, gates_ * hidden_);
  }
  Arrays ByGate(const Array& x) const {
    const int64_t count = std::min<int64_t>(gates_, x.size(-1) / hidden_);
    return Split(x, x.rank() - 1, Shape(count, hidden_));
  }

  // h -> h R^T + bias, for some of the gates. Every step reads one Value of the weights, so that
  // their gradient is one product too.
  std::function<Array(const Array&)> Recurrence(int first, int count, bool biased) const {
    Graph& graph = c_.context.graph;
    const auto part = [&](const Array& x) {
      return Weights(graph, Slice(x, 0, first * hidden_, count * hidden_));
    };
    const Value weights = part(Own(2));
    MatMulOptions options{.transpose_b = true};
    if (biased && c_.Has(3)) options.bias = part(Bias(false).value());
    return [=, &graph](const Array& h) {
      return AlongRows(graph, h, 1, [&](Value rows) { return MatMul(rows, weights, options); });
    };
  }

  Array Activate(size_t which, Array x) const {
    if (const double clip = c_.Float("clip", 0); clip > 0) x = Clip(x, -clip, clip);
    const std::string& name = activations_[which];
    if (name == "Sigmoid") return Sigmoid(x);
    if (name == "Tanh") return Tanh(x);
    if (name == "Relu") return Apply(Operator::kRelu, {x});
    throw BadInput("its activation '{}' is not Sigmoid, Tanh or Relu", Excerpt(name));
  }

 private:
  const Call& c_;
  int index_;
  int64_t hidden_;
  int gates_;
  Names activations_;
};

// From the input's part of each gate, and the state, the next state.
using Step = std::function<Arrays(const Arrays& x, const Arrays& state)>;

Step RnnStep(const Call& /*c*/, const Direction& d) {
  return [&, recur = d.Recurrence(0, 1, false)](const Arrays& x, const Arrays& state) {
    return Arrays{d.Activate(0, x[0] + recur(state[0]))};
  };
}

// The gates are z, r and h.
Step GruStep(const Call& c, const Direction& d) {
  const bool resets_after = c.Flag("linear_before_reset");
  const auto recur = d.Recurrence(0, resets_after ? 3 : 2, true);
  const auto recur_reset = d.Recurrence(2, 1, true);
  return [=, &d](const Arrays& x, const Arrays& state) {
    const Arrays u = d.ByGate(recur(state[0]));
    const Array update = d.Activate(0, x[0] + u[0]);
    const Array reset = d.Activate(0, x[1] + u[1]);
    const Array fresh =
        d.Activate(1, x[2] + (resets_after ? reset * u[2] : recur_reset(reset * state[0])));
    return Arrays{fresh + update * (state[0] - fresh)};
  };
}

// The gates are i, o, f and c.
Step LstmStep(const Call& c, const Direction& d) {
  const Arrays peepholes = c.Has(7) ? d.ByGate(d.Own(7)) : Arrays();
  return [&, peepholes, recur = d.Recurrence(0, 4, false)](const Arrays& x, const Arrays& state) {
    const Arrays u = d.ByGate(recur(state[0]));
    const auto gate = [&](size_t i, const Array& cell) {
      return d.Activate(0, peepholes.empty() ? x[i] + u[i] : x[i] + u[i] + peepholes.at(i) * cell);
    };
    const Array input = gate(0, state[1]);
    const Array kept = (c.Flag("input_forget") ? 1 - input : gate(2, state[1])) * state[1];
    const Array cell = kept + input * d.Activate(1, x[3] + u[3]);
    return Arrays{gate(1, cell) * d.Activate(2, cell), cell};
  };
}

struct Kind {
  Step (*make_step)(const Call&, const Direction&);
  int gates;
  size_t states;
  Names activations;
  bool joins_biases;  // Whether the state's bias can be added with the input's, once.
};

// x [T, N, in] -> h at all steps [T, 1, N, hidden], then each last state [1, N, hidden].
Arrays RunDirection(const Call& c, const Kind& kind, const Array& x, int index, bool backward) {
  const Direction d(c, index, kind.gates, kind.activations);
  const Step step = kind.make_step(c, d);
  const int64_t steps = x.size(0);
  const Shape shape = {x.size(1), c[2].size(-1)};
  std::optional<Array> bias = d.Bias(true);
  if (bias && kind.joins_biases) bias = *bias + d.Bias(false).value();
  const Array products = MatMul(c.context.graph, x, Transpose(d.Own(1), {1, 0}), bias);
  const Arrays inputs = Split(products, 0, Shape(steps, 1));
  Arrays state;
  for (size_t input = 5; input < 5 + kind.states; ++input) {
    state.push_back(c.Has(input) ? Reshape(Take(c[input], c.Flag("layout") ? 1 : 0, index), shape)
                                 : Broadcast(Cast(0, x.type), shape));
  }
  Arrays outputs(steps, 0);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t t = backward ? steps - 1 - i : i;
    const Arrays next =
        step(d.ByGate(Reshape(inputs[t], {shape[0], kind.gates * shape[1]})), state);
    const Array runs = c.Has(4) ? Greater(Reshape(c[4], {-1, 1}), static_cast<double>(t)) : 1;
    for (size_t s = 0; s < state.size(); ++s) state[s] = Select(runs, next[s], state[s]);
    outputs[t] = Reshape(Select(runs, next[0], 0), {1, 1, shape[0], shape[1]});
  }
  Arrays results = {Concat(outputs, 0)};
  for (const Array& last : state) results.push_back(Reshape(last, {1, shape[0], shape[1]}));
  return results;
}

Arrays Recur(const Call& c, const Kind& kind) {
  const bool batch_first = c.Flag("layout");
  const Array x = Transpose(c[0], batch_first ? Axes{1, 0, 2} : Axes{0, 1, 2});
  if (x.size(0) > kMaxCellSteps || c[2].elements() == 0) {
    throw BadInput("it must have weights, and at most {} time steps", kMaxCellSteps);
  }
  const std::string direction = c.Text("direction", "forward");
  Arrays results = RunDirection(c, kind, x, 0, direction == "reverse");
  const Arrays back = direction == "bidirectional" ? RunDirection(c, kind, x, 1, true) : Arrays();
  for (size_t i = 0; i < results.size(); ++i) {
    if (!back.empty()) results[i] = Concat({results[i], back[i]}, i == 0 ? 1 : 0);
    if (batch_first) results[i] = MoveAxis(results[i], -2, 0);
  }
  return results;
}

const Registration<Rule> kRecurrentOps[] = {
    {{"GRU"},
     {[](const Call& c) {
        return Recur(c, {GruStep, 3, 1, {"Sigmoid", "Tanh"}, false});
      },
      "-www"}},
    {{"LSTM"},
     {[](const Call& c) {
        return Recur(c, {LstmStep, 4, 2, {"Sigmoid", "Tanh", "Tanh"}, true});
      },
      "-www---w"}},
    {{"RNN"},
     {[](const Call& c) {
        return Recur(c, {RnnStep, 1, 1, {"Tanh"}, true});
      },
      "-www"}},
};

}  // namespace
}  // namespace lionet::onnx
