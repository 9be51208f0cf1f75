// The element-wise functions of lionet/value.h. Each is a Map of one operator until fusion.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "graph/graph.h"

namespace lionet {
namespace {

Shape WithRank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape BroadcastShape(const Shape& a, const Shape& b) {
  const size_t rank = std::max(a.size(), b.size());
  Shape shape = WithRank(a, rank);
  const Shape other = WithRank(b, rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] != other[axis] && shape[axis] != 1 && other[axis] != 1) {
      throw BadInput("the shapes {} and {} do not broadcast", ToString(a), ToString(b));
    }
    shape[axis] = std::max(shape[axis], other[axis]);
  }
  return shape;
}

// A Map whose one result is the last instruction.
Value AddMap(Graph& graph, const Shape& shape, Expression expression, std::vector<Value> inputs) {
  expression.results = {static_cast<int>(expression.code.size() - 1)};
  if (expression.draws.empty()) {
    for (Value& input : inputs) input = Reshape(input, WithRank(input.shape(), shape.size()));
  }
  return graph.AddOp(op::Map{shape, std::move(expression)}, inputs)[0];
}

Expression Single(Instruction instruction) { return {{instruction}, {}, {}}; }

}  // namespace

Value Elementwise(Operator op, const std::vector<Operand>& operands) {
  Expression expression;
  std::vector<Value> inputs;
  Shape shape;
  for (const Operand& operand : operands) {
    if (operand.value) {
      expression.code.push_back({.op = Operator::kLoad, .index = static_cast<int>(inputs.size())});
      inputs.push_back(*operand.value);
      shape = BroadcastShape(shape, operand.value->shape());
    } else {
      expression.code.push_back({.op = Operator::kConstant, .constant = operand.constant});
    }
  }
  if (inputs.empty()) throw BadInput("an element-wise function needs a tensor among its operands");
  Instruction instruction{.op = op};
  for (int i = 0; i < Arity(op); ++i) instruction.operands[i] = i;
  expression.code.push_back(instruction);
  return AddMap(inputs[0].graph(), shape, std::move(expression), inputs);
}

Value RandomUniform(Value counter, const Shape& shape, Draw draw) {
  Expression expression = Single({.op = Operator::kUniform});
  draw.counter = 0;
  expression.draws.push_back(std::move(draw));
  return AddMap(counter.graph(), shape, std::move(expression), {counter});
}

Value Fill(Graph& graph, const Shape& shape, float number) {
  return AddMap(graph, shape, Single({.op = Operator::kConstant, .constant = number}), {});
}

Value Broadcast(Value a, const Shape& shape) {
  if (a.shape() == shape) return a;
  if (BroadcastShape(a.shape(), shape) != shape) {
    throw BadInput("the shape {} does not broadcast to {}", ToString(a.shape()), ToString(shape));
  }
  return AddMap(a.graph(), shape, Single({.op = Operator::kLoad}), {a});
}

Value Cast(Value a, DType dtype) {
  if (a.type().dtype == dtype) return a;
  op::Map map{a.shape(), {{{.op = Operator::kLoad}}, {}, {0}}};
  if (dtype == DType::kInt32) {
    map.expression.code.push_back({.op = Operator::kTruncate});
    map.expression.results = {1};
    map.integers = {0};
  } else if (dtype != DType::kFloat32) {
    throw BadInput(
        "Cast gives float32 or int32; the run's precision chooses what is stored narrower");
  }
  return a.graph().AddOp(std::move(map), {a})[0];
}

Value operator-(Value a) { return Elementwise(Operator::kNegate, {a}); }
Value operator+(Operand a, Operand b) { return Elementwise(Operator::kAdd, {a, b}); }
Value operator-(Operand a, Operand b) { return Elementwise(Operator::kSubtract, {a, b}); }
Value operator*(Operand a, Operand b) {
  // Scales and rates of exactly 1 are the usual case, and cost nothing this way.
  if (a.value && !b.value && b.constant == 1) return Cast(*a.value, DType::kFloat32);
  return Elementwise(Operator::kMultiply, {a, b});
}
Value operator/(Operand a, Operand b) { return Elementwise(Operator::kDivide, {a, b}); }
Value Abs(Value a) { return Elementwise(Operator::kAbs, {a}); }
Value Floor(Value a) { return Elementwise(Operator::kFloor, {a}); }
Value Sqrt(Value a) { return Elementwise(Operator::kSqrt, {a}); }
Value Exp(Value a) { return Elementwise(Operator::kExp, {a}); }
Value Log(Value a) { return Elementwise(Operator::kLog, {a}); }
Value Log1p(Value a) { return Elementwise(Operator::kLog1p, {a}); }
Value Erf(Value a) { return Elementwise(Operator::kErf, {a}); }
Value Cos(Value a) { return Elementwise(Operator::kCos, {a}); }
Value Tanh(Value a) { return Elementwise(Operator::kTanh, {a}); }
Value Sigmoid(Value a) { return Elementwise(Operator::kSigmoid, {a}); }
Value Relu(Value a) { return Elementwise(Operator::kRelu, {a}); }
Value Min(Operand a, Operand b) { return Elementwise(Operator::kMin, {a, b}); }
Value Max(Operand a, Operand b) { return Elementwise(Operator::kMax, {a, b}); }
Value Greater(Operand a, Operand b) { return Elementwise(Operator::kGreater, {a, b}); }
Value Equal(Operand a, Operand b) { return Elementwise(Operator::kEqual, {a, b}); }
Value Select(Value condition, Operand yes, Operand no) {
  return Elementwise(Operator::kSelect, {condition, yes, no});
}

}  // namespace lionet
