// Element-wise functions of Arrays: on the host for constants, and else as a Map.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/fail.h"
#include "graph/graph.h"
#include "net/onnx/array.h"

namespace lionet::onnx {
namespace {

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

// As graph/expression.h defines them.
double Compute(Operator op, const Numbers& x) {
  using enum Operator;
  // clang-format off
  switch (op) {
    case kNegate: return -x[0];
    case kAbs: return std::abs(x[0]);
    case kFloor: return std::floor(x[0]);
    case kSqrt: return std::sqrt(x[0]);
    case kExp: return std::exp(x[0]);
    case kLog: return std::log(x[0]);
    case kLog1p: return std::log1p(x[0]);
    case kErf: return std::erf(x[0]);
    case kCos: return std::cos(x[0]);
    case kTanh: return std::tanh(x[0]);
    case kSigmoid: return Logistic(x[0]);
    case kRelu: return x[0] < 0 ? 0 : x[0];
    case kAdd: return x[0] + x[1];
    case kSubtract: return x[0] - x[1];
    case kMultiply: return x[0] * x[1];
    case kDivide: return x[0] / x[1];
    case kMin: return std::min(x[0], x[1]);
    case kMax: return std::max(x[0], x[1]);
    case kGreater: return x[0] > x[1] ? 1 : 0;
    case kEqual: return x[0] == x[1] ? 1 : 0;
    case kSelect: return x[0] != 0 ? x[1] : x[2];
    default: throw BadInput("this operator computes nothing from operands");
  }
  // clang-format on
}

Type ResultType(Operator op, const Arrays& xs) {
  if (op == Operator::kGreater || op == Operator::kEqual) return Type::kBool;
  for (size_t i = op == Operator::kSelect ? 1 : 0; i < xs.size(); ++i) {
    if (xs[i].type != Type::kLiteral) return xs[i].type;
  }
  return Type::kLiteral;
}

// Gives the operands one rank and no repeats, and returns the shape that they filled.
Shape Align(Arrays& xs) {
  Shape shape;
  for (const Array& x : xs) shape = BroadcastShape(shape, x.shape());
  for (Array& x : xs) x = Compact(Broadcast(x, shape));
  return shape;
}

bool Follows(const Curve& curve, const std::function<double(double)>& function) {
  return std::ranges::equal(Curve::kPoints, curve.values, [&](double x, double y) {
    return std::abs(function(x) - y) <= 2e-6 * std::abs(x);
  });
}

// One Map for a whole activation stores none of its inner values for the gradient.
std::optional<Value> KnownActivation(const Curve& curve) {
  const auto gelu = [](double x) { return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2; };
  const auto gelu_tanh = [](double x) {
    return x * Logistic(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x));
  };
  if (Follows(curve, gelu)) return Gelu(curve.root);
  if (Follows(curve, gelu_tanh)) return GeluTanh(curve.root);
  if (Follows(curve, [](double x) { return x * Logistic(x); })) return Silu(curve.root);
  return std::nullopt;
}

// Of operands that lie alike.
std::optional<Curve> CurveOf(Operator op, const Arrays& xs) {
  std::optional<Curve> curve;
  for (const Array& x : xs) {
    if (x.is_constant()) continue;
    const Curve own = x.curve.value_or(Curve{*x.memory});
    if (curve && curve->root.id() != own.root.id()) return std::nullopt;
    curve = own;
  }
  using enum Operator;
  constexpr std::array kSmooth = {kNegate, kExp,      kErf,      kTanh,  kSigmoid,
                                  kAdd,    kSubtract, kMultiply, kDivide};
  if (!curve || (!curve->is_flag && std::ranges::count(kSmooth, op) == 0)) return std::nullopt;
  for (size_t i = 0; i < Curve::kPoints.size(); ++i) {
    Numbers operands;
    for (const Array& x : xs) {
      operands.push_back(x.Single().value_or(x.curve ? x.curve->values[i] : Curve::kPoints[i]));
    }
    curve->values[i] = Compute(op, operands);
  }
  return curve;
}

// Operands that are single numbers, or lie just as `like` does, need only their memory.
Array OnMemory(Operator op, const Arrays& xs, Array like) {
  std::vector<Operand> operands;
  for (const Array& x : xs) {
    operands.push_back(x.memory ? Operand(Reshape(*x.memory, like.memory->shape()))
                                : Operand(static_cast<float>(x.numbers->front())));
  }
  like.curve = CurveOf(op, xs);
  like.memory = like.curve ? KnownActivation(*like.curve) : std::nullopt;
  if (!like.memory) like.memory = Elementwise(op, operands);
  return like;
}

// The result lies as the first operand of its full size does, and the others are read so.
Array InCommonOrder(Graph& graph, Operator op, Arrays xs) {
  Shape shape;
  for (Array& x : xs) {
    x = Ungrouped(x);
    shape = BroadcastShape(shape, x.shape());
  }
  const auto lead = std::ranges::find_if(xs, [&](const Array& x) {
    return x.memory && x.memory->type().elements() == Product(shape);
  });
  std::vector<int> owners;  // The axis of each run.
  Axis runs;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    for (const Run& run : lead != xs.end() ? lead->axes[axis + 1] : Axis{{shape[axis], 0}}) {
      owners.push_back(axis);
      runs.push_back(run);
    }
  }
  Axes order = AxesFrom(0, static_cast<int>(runs.size()));
  std::ranges::stable_sort(order, [&](int a, int b) { return runs[a].stride > runs[b].stride; });
  std::vector<Operand> operands;
  for (const Array& x : xs) {
    if (const std::optional<double> number = x.Single()) {
      operands.emplace_back(static_cast<float>(*number));
      continue;
    }
    Shape sizes;
    for (size_t i = 0; i < runs.size(); ++i) {
      sizes.push_back(x.size(owners[i]) == 1 ? 1 : runs[i].size);
    }
    const Array lying = Transpose(Reshape(x, sizes), order);
    operands.emplace_back(Dense(graph, lying, lying.shape()));
  }
  Array y(Type::kFloat, shape, Elementwise(op, operands));
  if (lead != xs.end()) y.axes = lead->axes;
  return Grouped(y);
}

}  // namespace

std::optional<double> Curve::Slope() const {
  const auto fits = [&](double x, double y) {
    return std::abs(x * values[1] - y) <= 1e-12 * std::abs(y);
  };
  if (is_flag || !std::ranges::equal(kPoints, values, fits)) return std::nullopt;
  return values[1];
}

Array Fold(Type type, Arrays xs, const std::function<double(const Numbers&)>& function) {
  const Shape shape = Align(xs);
  Shape distinct;
  for (const Array& x : xs) distinct = BroadcastShape(distinct, x.shape());
  std::vector<Numbers> columns;
  for (const Array& x : xs) columns.push_back(NumbersOf(Broadcast(x, distinct)));
  const bool narrows = IsFloat(type) && type != Type::kDouble;
  Numbers operands(xs.size());
  for (size_t i = 0; i < columns[0].size(); ++i) {
    for (size_t j = 0; j < xs.size(); ++j) operands[j] = columns[j][i];
    columns[0][i] = narrows ? static_cast<float>(function(operands)) : function(operands);
  }
  return Broadcast({type, distinct, std::move(columns[0])}, shape);
}

Array Apply(Operator op, Arrays xs) {
  const Type type = ResultType(op, xs);
  const Shape shape = Align(xs);
  // A constant condition that is the same everywhere only picks a branch.
  if (op == Operator::kSelect && xs[0].Single()) {
    Array y = Broadcast(xs[xs[0].numbers->front() != 0 ? 1 : 2], shape);
    y.type = type;
    return y;
  }
  const auto first = std::ranges::find(xs, false, &Array::is_constant);
  if (first == xs.end()) {
    return Broadcast(Fold(type, xs, [op](const Numbers& x) { return Compute(op, x); }), shape);
  }
  const auto lies_alike = [&](const Array& x) {
    return x.Single() || (x.memory && x.axes == first->axes);
  };
  Array y = std::ranges::all_of(xs, lies_alike) ? OnMemory(op, xs, *first)
                                                : InCommonOrder(first->memory->graph(), op, xs);
  y.type = type;
  // An input's whole numbers are taken for flags, but a comparison with others shows they are not.
  if (type == Type::kBool && (!y.curve || y.curve->values[0] == y.curve->values[1])) {
    y.curve = Curve{.root = *y.memory, .is_flag = true};
  }
  return Broadcast(y, shape);
}

Array Apply(Graph& graph, const Array& x, const std::function<Value(Value)>& function) {
  Array y = x.memory ? x : Array(x.type, x.shape(), Weights(graph, x));
  y.memory = function(*y.memory);
  y.curve.reset();
  return y;
}

Array Cast(Array x, Type type) {
  if (type == Type::kBool && x.type != type) return Not(Not(x));
  if (IsFloat(x.type) && !IsFloat(type)) x = Truncate(StopGradient(x));
  x.type = type;
  return x;
}

Array StopGradient(Array x) {
  if (x.is_constant() || (x.curve && x.curve->is_flag)) return x;
  return Apply(x.memory->graph(), x, lionet::StopGradient);
}

}  // namespace lionet::onnx
