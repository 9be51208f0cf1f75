#include "graph/graph_runner.h"

#include <algorithm>

#include "graph/attend_over_time.h"
#include "graph/differentiate.h"

namespace lionet {
namespace {

constexpr int64_t kSide = 6;

class GraphDice {
 public:
  GraphDice(Graph& graph, uint64_t seed) : graph_(graph), random_(seed) {
    for (int i = 0; i < kRandomGraphInputs; ++i) {
      values_.push_back(graph.AddInput({{kSide, kSide}}, {i, 0}));
    }
  }

  int Roll(int sides) { return static_cast<int>(random_.Bits(rolls_++) % sides); }

  // Mostly a recent value, which makes chains; else any, which makes forks and long lives.
  Value Pick() {
    const auto count = static_cast<int>(values_.size());
    return values_[Roll(3) == 0 ? Roll(count) : count - 1 - Roll(2)];
  }
  Value PickSquare() { return Broadcast(Pick(), {kSide, kSide}); }

  void Grow() { values_.push_back(Roll(3) == 0 ? NextLayer() : Next()); }

 private:
  // Results stay finite, so that they can be compared with ==.
  Value Next() {
    const Value a = Pick();
    const Value b = Pick();
    switch (Roll(15)) {
      case 0:
        return a + b;
      case 1:
        return a - b * 0.3F;
      case 2:
        return Tanh(a * b);
      case 3:
        return a / (Abs(b) + 1);
      case 4:
        return Select(Greater(a, b), Sigmoid(a), Pick());
      case 5:
        return Max(Relu(a), -b);
      case 6:
        return Sqrt(Exp(Min(a, 1)));
      case 7:
        return Sum(a, Roll(2)) * 0.25F;
      case 8:
        return Transpose(a, {1, 0});
      case 9:
        return ScaleGradient(a, 2);
      case 10:
        return Reshape(Reshape(a, {-1}) * 0.7F, a.shape());
      case 11:
        return Fill(graph_, b.shape(), 0.5F) + a;
      case 12:
        return Sum(Sum(a, 0), 1) * 0.05F;
      case 13: {
        const Value whole = Cast(a * 3, DType::kInt32);
        return Gather(Reshape(b, {-1}), whole) + Cast(whole, DType::kFloat32) * 0.1F;
      }
      default: {
        const Value square = PickSquare();
        return Tanh(MatMul(square, PickSquare()));
      }
    }
  }

  // The square in one of several shapes, only some of which have a finer shape in common.
  Value PickReshaped() {
    const std::vector<Shape> shapes = {{2, 3, 6}, {3, 2, 6},    {4, 9},
                                       {1, 36},   {6, 2, 1, 3}, {12, 3}};
    const Value square = PickSquare();
    return Reshape(square, shapes[Roll(6)]);
  }

  // Any bits will do.
  Value Counter() {
    return graph_.AddNode({node::Constant{{1, 2, 3}}, {}, {}, {}}, {{3}, DType::kInt32});
  }

  Value Dropped(Value x) {
    Draw draw{.stream = rolls_, .sample_axis = Roll(x.rank()), .element_strides = {}};
    for (int axis = 0; axis < x.rank(); ++axis) {
      draw.element_strides.push_back(axis == draw.sample_axis ? 0 : 1 + Roll(50));
    }
    return Select(Greater(RandomUniform(Counter(), x.shape(), draw), 0.3F), x, 0);
  }

  // What layers do, and so their gradients.
  Value NextLayer() {
    const Shape square = {kSide, kSide};
    const Value x = PickSquare();
    const Value row = Reshape(Slice(PickSquare(), 0, 1, 1), {kSide});
    const Value folded = PickReshaped();
    const Window window = {{3, 2}, {1, 1}, {1, 0}, {1, 1}, {1, 1}};
    switch (Roll(12)) {
      case 0:
      case 1:
        return Reshape(Dropped(folded), square) + row;
      case 2:
      case 3:
        return Reshape(Tanh(folded) * Sigmoid(Sum(folded, Roll(folded.rank()))), square);
      case 4:
        return Roll(2) == 0 ? Gelu(x) : Silu(x);
      case 5:
        return LayerNorm(x, row, row, 0.1F);
      case 6:
        return Relu(BatchNorm(x, row, row, 0.1F).output + x);
      case 7:
        return Softmax(x);
      case 8: {
        const std::vector<Value> parts = Split(x, 1, 3);
        return Concat({parts[2], Tanh(parts[0] + parts[1]), parts[0]}, 1);
      }
      case 9: {
        const Value qkv = Reshape(Concat({x, PickSquare(), x}, 1), {3, 2, 6, -1});
        return Reshape(
            AttendOverTime(Tanh(qkv), {.causal = true, .dropout = 0.2F, .noise = Noise{Counter()}}),
            square);
      }
      case 10: {
        const Value y =
            Convolve(Reshape(x, {1, kSide, kSide, 1}), Reshape(row, {1, 3, 2, 1}), {}, window);
        return Reshape(Pool(Tanh(y), window, PoolMode::kMax), square);
      }
      default:
        return Reshape(Resize(Reshape(x, {1, 4, 9, 1}), square, ResizeMode::kLinear), square);
    }
  }

  Graph& graph_;
  RandomStream random_;
  uint64_t rolls_ = 0;
  std::vector<Value> values_;
};

}  // namespace

Graph RandomGraph(uint64_t seed) {
  Graph graph;
  GraphDice dice(graph, seed);
  int next_block = kRandomGraphInputs;
  for (int input = 0; input < kRandomGraphInputs; ++input) {
    for (int count = dice.Roll(20); count > 0; --count) dice.Grow();
    graph.AddOutput(dice.Pick(), {next_block++, 0});
    if (dice.Roll(2) == 0) graph.AddOutput(dice.PickSquare(), {input, 0});
  }
  // Every other graph trains: it gives gradients, and may update an input that is not yet written.
  if (seed % 2 == 0) return graph;
  const ValueId loss = graph.outputs.back().value;
  const auto gradients = Differentiate(graph, {{loss, 0.5F}}, {0, 1, 2});
  for (int input = 0; input < kRandomGraphInputs; ++input) {
    if (!gradients[input]) continue;
    const auto writes = [&](const Output& output) { return output.location.block == input; };
    const int block = std::ranges::any_of(graph.outputs, writes) ? next_block++ : input;
    graph.AddOutput(Value(graph, input) - gradients[input].value() * 0.1F, {block, 0});
  }
  return graph;
}

Floats2d RandomGraphInputs(uint64_t seed) {
  Floats2d inputs;
  for (int i = 0; i < kRandomGraphInputs; ++i) {
    inputs.push_back(UniformFloats(kSide * kSide, seed * kRandomGraphInputs + i));
  }
  return inputs;
}

}  // namespace lionet
