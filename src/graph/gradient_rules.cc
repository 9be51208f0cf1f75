// Each op's gradient rule, written as ops.
#include "graph/gradient_rules.h"

#include <algorithm>
#include <functional>
#include <numbers>
#include <utility>

#include "base/fail.h"
#include "graph/resample.h"

namespace lionet {
namespace {

// Undoes broadcasting. Neighbouring broadcast axes are summed at once, and the longest such run
// first, which leaves the least for the others.
Value SumToShape(Value x, const Shape& shape) {
  if (ElementCount(shape) == 1) return Reshape(Sum(Reshape(x, {-1}), 0), shape);
  Shape merged = x.shape();
  std::vector<int> runs;  // The first axis of each, which takes its whole length.
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1) continue;
    for (; axis > 0 && shape[axis - 1] == 1; --axis) {
      merged[axis - 1] *= std::exchange(merged[axis], 1);
    }
    runs.push_back(axis);
  }
  std::ranges::stable_sort(runs, std::greater(), [&](int axis) { return merged[axis]; });
  x = Reshape(x, merged);
  for (const int axis : runs) x = Sum(x, axis);
  return x;
}

// y = op(x...): dy times the derivative by x[which].
Gradient OperatorGradient(Operator op, const std::vector<Operand>& x, int which, Value y,
                          Value dy) {
  const auto where = [&](Value holds, bool wanted) {
    return wanted ? Select(holds, dy, 0) : Select(holds, 0, dy);
  };
  switch (op) {
    case Operator::kNegate:
      return -dy;
    case Operator::kAbs:
      return dy * (Greater(x[0], 0) - Greater(0, x[0]));
    case Operator::kSqrt:
      return dy * 0.5F / y;
    case Operator::kExp:
      return dy * y;
    case Operator::kLog:
      return dy / x[0];
    case Operator::kLog1p:
      return dy / (1 + *x[0].value);
    case Operator::kErf:
      return dy * (2 * std::numbers::inv_sqrtpi_v<float> * Exp(-(x[0] * x[0])));
    case Operator::kCos: {  // sin |x| = cos(|x| - pi / 2), which keeps within the range.
      const Value sine = Cos(Abs(*x[0].value) - std::numbers::pi_v<float> / 2);
      return dy * sine * (Greater(0, x[0]) - Greater(x[0], 0));
    }
    case Operator::kTanh:
      return dy * (1 - y * y);
    case Operator::kSigmoid:
      return dy * (y * (1 - y));
    case Operator::kRelu:  // From y, so that x need not be kept.
      return where(Greater(y, 0), true);
    case Operator::kAdd:
      return dy;
    case Operator::kSubtract:
      return which == 0 ? dy : -dy;
    case Operator::kMultiply:
      return dy * x[1 - which];
    case Operator::kDivide:
      return which == 0 ? dy / x[1] : -(dy * y / x[1]);
    case Operator::kMin:
      return where(Greater(x[0], x[1]), which == 1);
    case Operator::kMax:
      return where(Greater(x[1], x[0]), which == 1);
    case Operator::kSelect:
      return which == 0 ? Gradient() : where(*x[0].value, which == 1);
    case Operator::kFloor:
    case Operator::kGreater:
    case Operator::kEqual:
      return {};
    default:
      throw BadInput("this element-wise function has no gradient");
  }
}

// The gradient by each input of one node, asked for one input at a time.
class GradientRule {
 public:
  GradientRule(Graph& graph, const Node& node, const std::vector<int>& producers,
               const std::vector<Gradient>& gradients)
      : graph_(graph), producers_(producers) {
    for (const ValueId input : node.inputs) x_.emplace_back(graph, input);
    for (const ValueId output : node.outputs) {
      y_.emplace_back(graph, output);
      dy_.push_back(gradients[output]);
    }
  }

  Gradient operator()(const Op& op, int input) {
    return std::visit([&](const auto& settings) { return this->Of(settings, input); }, op);
  }

  Gradient operator()(const node::View& view) const {
    return Reshape(dy() * view.gradient_factor, x_[0].shape());
  }

 private:
  Value dy() const { return *dy_[0]; }
  Value Add(Op op, const std::vector<Value>& inputs) {
    return graph_.AddOp(std::move(op), inputs)[0];
  }
  Value BiasGradient() const { return Reshape(Sum(Reshape(dy(), {-1, dy().size(-1)}), 0), {-1}); }

  template <typename Other>
  Gradient Of(const Other& /*op*/, int /*input*/) {
    throw BadInput("{} has no gradient, so no trained layer can come before it", Other::kName);
  }

  Gradient Of(const op::Map& map, int input) {
    if (map.is_batch_norm) {
      if (joint_.empty()) joint_ = BatchNormGradients(x_, dy());
      return joint_.at(input);
    }
    const std::vector<Instruction>& code = map.expression.code;
    if (code.size() == 1) return SumToShape(dy(), x_[input].shape());
    // A single operator may use its stored result. Several are computed again from the inputs.
    const bool single = std::ranges::count_if(
                            code, [](const Instruction& step) { return Arity(step.op) > 0; }) == 1;
    std::vector<Operand> values;
    std::vector<bool> depends;
    const auto operands = [&](const Instruction& step) {
      std::vector<Operand> list;
      list.reserve(step.operands.size());
      for (int i = 0; i < Arity(step.op); ++i) list.push_back(values[step.operands[i]]);
      return list;
    };
    for (const Instruction& step : code) {
      if (step.op == Operator::kConstant) {
        values.emplace_back(step.constant);
      } else if (step.op == Operator::kLoad) {
        values.emplace_back(x_[step.index]);
      } else {
        values.emplace_back(single ? y_[0] : Elementwise(step.op, operands(step)));
      }
      depends.push_back((step.op == Operator::kLoad && step.index == input) ||
                        std::any_of(step.operands.begin(), step.operands.begin() + Arity(step.op),
                                    [&](int operand) { return depends[operand]; }));
    }
    std::vector<Gradient> gradients(code.size());
    gradients.back() = dy();
    for (size_t at = code.size(); at-- > 0;) {
      const Instruction& step = code[at];
      const Gradient own = gradients[at];
      if (!own) continue;
      if (step.op == Operator::kLoad) return SumToShape(*own, x_[input].shape());
      for (int i = 0; i < Arity(step.op); ++i) {
        if (!depends[step.operands[i]]) continue;
        const Gradient term = OperatorGradient(step.op, operands(step), i, *values[at].value, *own);
        Gradient& sum = gradients[step.operands[i]];
        if (term) sum = sum ? *sum + *term : *term;
      }
    }
    return {};
  }

  Gradient Of(const op::Sum& /*sum*/, int /*input*/) {
    return Broadcast(Reshape(dy(), {dy().size(0), 1, -1}), x_[0].shape());
  }

  Gradient Of(const op::Transpose& transpose, int /*input*/) {
    std::vector<int> inverse(transpose.order.size());
    for (int axis = 0; axis < std::ssize(inverse); ++axis) inverse[transpose.order[axis]] = axis;
    return Transpose(dy(), inverse);
  }

  Gradient Of(const op::Concat& /*concat*/, int input) {
    for (size_t i = starts_.size(); i < x_.size(); ++i)
      starts_.push_back(starts_.back() + x_[i - 1].size(1));
    return Slice(dy(), 1, starts_[input], x_[input].size(1));
  }

  Gradient Of(const op::Gather& /*gather*/, int /*input*/) {
    return Add(op::GatherGrad{x_[0].size(0)}, {dy(), x_[1]});
  }

  Gradient Of(const op::Resample& /*resample*/, int /*input*/) {
    const auto numbers = [&](Value constant) {
      return std::get<node::Constant>(graph_.nodes[producers_[constant.id()]].kind).numbers;
    };
    return ResampleBack(dy(), numbers(x_[1]), numbers(x_[2]), x_[0].size(1));
  }

  // With y = A B: dA = dy B^T and dB = A^T dy, transposed again where the operand is stored so.
  Gradient Of(const op::MatMul& product, int input) {
    const auto [ta, tb, exact] = product;
    const auto times = [exact = exact](Value a, Value b, bool transpose_a, bool transpose_b) {
      return MatMul(a, b, {.transpose_a = transpose_a, .transpose_b = transpose_b, .exact = exact});
    };
    if (input == 2) return BiasGradient();
    if (input == 0) return ta ? times(x_[1], dy(), tb, true) : times(dy(), x_[1], false, !tb);
    return tb ? times(dy(), x_[0], true, ta) : times(x_[0], dy(), !ta, false);
  }

  Gradient Of(const op::Solve& solve, int input) {
    if (joint_.empty()) joint_ = SolveGradients(solve, x_[0], y_[0], dy());
    return joint_[input];
  }

  Gradient Of(const op::Conv& conv, int input) {
    if (input == 2) return BiasGradient();
    if (input == 1) return Add(op::ConvGradWeight{conv}, {dy(), x_[0]});
    return Add(op::ConvGradInput{conv, x_[0].shape()}, {dy(), x_[1]});
  }

  // A transposed convolution: its dy stands where a convolution's x does, and its x for the dy.
  Gradient Of(const op::ConvGradInput& transposed, int input) {
    if (input == 1) return Add(op::ConvGradWeight{transposed.conv}, {x_[0], dy()});
    return Add(transposed.conv, {dy(), x_[1]});
  }

  Gradient Of(const op::Pool& pool, int /*input*/) {
    const op::PoolGrad grad{pool, x_[0].shape()};
    if (pool.mode == PoolMode::kMax) return Add(grad, {dy(), y_[1]});
    if (pool.mode == PoolMode::kMaxAllTies) return Add(grad, {dy(), x_[0], y_[0]});
    return Add(grad, {dy()});
  }

  Gradient Of(const op::Lrn& lrn, int /*input*/) { return Add(op::LrnGrad{lrn}, {dy(), x_[0]}); }

  Gradient Of(const op::LayerNorm& norm, int input) {
    if (joint_.empty()) joint_ = LayerNormGradients(norm, x_, y_, dy());
    return joint_[input];
  }

  Gradient Of(const op::Rotate& rotate, int /*input*/) {
    return Add(op::Rotate{!rotate.backwards}, {dy(), x_[1], x_[2]});
  }

  Gradient Of(const op::Attention& attention, int input) {
    std::vector<Value> inputs = {dy(), y_[0], y_[1]};
    inputs.insert(inputs.end(), x_.begin(), x_.end());
    if (joint_.empty()) joint_ = graph_.AddOp(op::AttentionGrad{attention}, inputs);
    return joint_[input];
  }

  Gradient Of(const op::Softmax& /*softmax*/, int /*input*/) {
    return y_[0] * (dy() - Sum(dy() * y_[0], -1));
  }

  // The probabilities less the target.
  Gradient Of(const op::SoftmaxLoss& loss, int /*input*/) {
    const auto column = [](Value rows) { return Reshape(rows, {-1, 1}); };
    const int64_t classes = x_[0].size(1);
    // A GPU thread then divides once for all of its elements.
    const Value share = 1 / Broadcast(column(y_[2]), x_[0].shape());
    const Value p = Exp(x_[0] - column(y_[1])) * share;
    Value target = OneHot(x_[1], classes);
    if (loss.smoothing > 0) {
      target = target * (1 - loss.smoothing) + loss.smoothing / static_cast<float>(classes);
    }
    return (p - target) * column(dy());
  }

  Graph& graph_;
  const std::vector<int>& producers_;
  std::vector<Value> x_;
  std::vector<Value> y_;
  std::vector<Gradient> dy_;
  std::vector<Value> joint_;  // Where one formula gives the gradients of all inputs at once.
  Shape starts_ = {0};        // Of a Concat's inputs.
};

}  // namespace

std::function<Gradient(int)> InputGradients(Graph& graph, const Node& node,
                                            const std::vector<int>& producers,
                                            const std::vector<Gradient>& gradients) {
  return [&node, rule = GradientRule(graph, node, producers, gradients)](int input) mutable {
    const Op* op = node.As<Op>();
    return op != nullptr ? rule(*op, input) : rule(*node.As<node::View>());
  };
}

}  // namespace lionet
