// Writes an element-wise expression as the macros of map.cl.
#include <fmt/core.h>

#include <set>

#include "backend/kernels/ops.h"

namespace lionet::kernels {
namespace {

// {0}, {1} and {2} are the operands. Empty for an operator that has none.
std::string_view Formula(Operator op) {
  switch (op) {
    case Operator::kLoad:
    case Operator::kConstant:
    case Operator::kUniform:
      break;
    case Operator::kNegate:
      return "-{0}";
    case Operator::kAbs:
      return "fabs({0})";
    case Operator::kFloor:
      return "floor({0})";
    case Operator::kSqrt:
      return "sqrt({0})";
    case Operator::kExp:
      return "exp({0})";
    case Operator::kLog:
      return "log({0})";
    case Operator::kLog1p:
      return "log1p({0})";
    case Operator::kErf:
      return "erf({0})";
    case Operator::kCos:
      return "cos({0})";
    case Operator::kTanh:
      return "tanh({0})";
    case Operator::kSigmoid:
      return "1.0f / (1.0f + exp(-{0}))";
    case Operator::kRelu:
      return "{0} < 0.0f ? 0.0f : {0}";
    case Operator::kAdd:
      return "{0} + {1}";
    case Operator::kSubtract:
      return "{0} - {1}";
    case Operator::kMultiply:
      return "{0} * {1}";
    case Operator::kDivide:
      return "{0} / {1}";
    case Operator::kMin:
      return "{1} < {0} ? {1} : {0}";
    case Operator::kMax:
      return "{1} > {0} ? {1} : {0}";
    case Operator::kGreater:
      return "{0} > {1} ? 1.0f : 0.0f";
    case Operator::kEqual:
      return "{0} == {1} ? 1.0f : 0.0f";
    case Operator::kSelect:
      return "{0} != 0.0f ? {1} : {2}";
  }
  return {};
}

class MapWriter {
 public:
  MapWriter(const op::Map& map, Planner& planner)
      : map_(map),
        planner_(planner),
        count_(ElementCount(map.shape)),
        width_(planner.Width(8, count_)) {}

  void Write() {
    const Expression& expression = map_.expression;
    std::string compute;
    for (size_t i = 0; i < expression.code.size(); ++i) {
      compute += fmt::format("const float v{} = {}; ", i, Value(expression.code[i]));
    }
    Source source("map", {"random", "map"});
    for (const int input : inputs_) source.Input(fmt::format("in{}", input), input);
    std::string stores;
    const auto outputs = static_cast<int>(expression.results.size());
    for (int i = 0; i < outputs; ++i) {
      source.Output(fmt::format("out{}", i), i);
      compute += fmt::format("results[{}][lane] = v{}; ", i, expression.results[i]);
      stores += fmt::format("STORE_RUN(out{0} + first, results[{0}]) ", i);
    }
    source.Define("OUTPUTS", outputs)
        .DefineText("LOAD_RUNS", run_loads_)
        .DefineText("COMPUTE", compute)
        .DefineText("STORE_RESULTS", stores);
    planner_.AddElementwise(source, count_, width_);
  }

 private:
  std::string Value(const Instruction& instruction) {
    if (instruction.op == Operator::kLoad) return Element(instruction.index);
    if (instruction.op == Operator::kConstant) return FloatLiteral(instruction.constant);
    if (instruction.op == Operator::kUniform) return Uniform(instruction.index);
    const auto operand = [&](int i) { return fmt::format("v{}", instruction.operands[i]); };
    return fmt::format(fmt::runtime(Formula(instruction.op)), operand(0), operand(1), operand(2));
  }

  std::string Element(int input) {
    const bool is_new = inputs_.insert(input).second;
    const TensorType& type = planner_.signature().inputs[input];
    const auto single = [&](const std::string& at) {
      return type.dtype == DType::kInt32 ? fmt::format("(float)in{}[{}]", input, at)
                                         : fmt::format("GET(in{} + {})", input, at);
    };
    if (type.elements() == 1) return single("0");
    Shape steps = DenseStrides(type.shape);
    for (size_t axis = 0; axis < steps.size(); ++axis) {
      if (type.shape[axis] == 1) steps[axis] = 0;
    }
    const Strides strides(map_.shape, steps);
    const bool in_runs = strides.run() == count_ || strides.run() % width_ == 0;
    if (!in_runs || type.dtype == DType::kInt32) return single(strides.Offset("i"));
    if (is_new) {
      run_loads_ += fmt::format("LOAD_RUN(run{0}, in{0} + {1}) ", input, strides.Offset("first"));
    }
    return fmt::format("run{}[lane]", input);
  }

  std::string Uniform(int index) {
    const Draw& draw = map_.expression.draws[index];
    inputs_.insert(draw.counter);
    Shape sample_steps(map_.shape.size());
    if (!sample_steps.empty()) sample_steps[draw.sample_axis] = 1;
    Shape element_steps = draw.element_strides;
    for (int64_t& step : element_steps) step = static_cast<uint32_t>(step);
    return fmt::format(
        "draw((uint)in{0}[0] ^ {1}u, (uint)in{0}[1] ^ {2}u, {3}u + (uint){4}, "
        "(uint)in{0}[2] + {5}u + (uint){6})",
        draw.counter, static_cast<uint32_t>(draw.stream), draw.stream >> 32, draw.element_offset,
        Strides(map_.shape, element_steps).Offset("i"), draw.sample_offset,
        Strides(map_.shape, sample_steps).Offset("i"));
  }

  const op::Map& map_;
  Planner& planner_;
  int64_t count_;
  int width_;
  std::set<int> inputs_;  // Those that are read.
  std::string run_loads_;
};

}  // namespace

void PlanOp(const op::Map& map, Planner& planner) { MapWriter(map, planner).Write(); }

}  // namespace lionet::kernels
