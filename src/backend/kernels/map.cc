// Writes an element-wise expression as the macros of map.cl.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "backend/kernels/ops.h"
#include "base/arithmetic.h"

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
    case Operator::kTruncate:
      return "(float)(int)fmin(fmax({0}, -2147483648.0f), 2147483520.0f)";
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
      return "RECIPROCAL(1.0f + exp(-{0}))";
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

// The length of the rows along which this input is broadcast, or 0 if it is not one such row.
int64_t RowLength(const Shape& input, const Shape& whole) {
  const int64_t elements = ElementCount(input);
  if (elements == 1 || elements >= ElementCount(whole)) return 0;
  const auto same = std::mismatch(input.rbegin(), input.rend(), whole.rbegin()).first;
  return ElementCount({same.base(), input.end()}) == elements ? elements : 0;
}

// The columns that the Map sums, or else those of its first input that is one row; or 1.
int64_t Columns(const op::Map& map, const Signature& signature) {
  if (map.sums > 0) return map.columns;
  for (int input = 0; input < std::ssize(signature.inputs); ++input) {
    const TensorType& type = signature.inputs[input];
    if (type.dtype == DType::kInt32 || map.slices.contains(input)) continue;
    if (const int64_t length = RowLength(type.shape, map.shape)) return length;
  }
  return 1;
}

class MapWriter {
 public:
  MapWriter(const op::Map& map, Planner& planner)
      : map_(map),
        planner_(planner),
        count_(ElementCount(map.shape)),
        columns_(Columns(map, planner.signature())),
        width_(map.sums > 0 ? planner.Widest(columns_) : planner.Width(8, count_)) {}

  void Write() {
    Source source = map_.sums > 0 ? Source("reduce", {"random", "map", "reduce"})
                                  : Source("map", {"random", "map"});
    DefineMacros(source);
    if (map_.sums > 0) {
      planner_.set_implementation("map and reduce");
      // About 128 bytes in flight for each thread, as more would cost too many registers.
      const int unroll = std::max(1, 8 / std::max(1, runs_));
      return AddReduction(source, {count_ / columns_, columns_, columns_, map_.sums, unroll},
                          planner_);
    }
    const int64_t repeats = Repeats();
    const int64_t group_span = int64_t{width_} * planner_.GroupSize();
    const int64_t period = column_loads_.empty() ? group_span : RoundUp(group_span, columns_);
    source.Define("COLUMNS", columns_).Define("PERIOD", period).Define("REPEATS", repeats);
    planner_.AddElementwise(source, CeilDiv(count_, period * repeats) * period, width_);
  }

 private:
  // As many as leave enough threads to fill the device.
  int64_t Repeats() const {
    constexpr int64_t kThreadsAUnit = 384;
    if (column_loads_.empty()) return 1;
    const DeviceLimits& limits = planner_.limits();
    return std::clamp<int64_t>(count_ / width_ / (kThreadsAUnit * limits.compute_units), 1,
                               limits.is_gpu ? 4 : 2);
  }

  void DefineMacros(Source& source) {
    const Expression& expression = map_.expression;
    std::string compute;
    for (size_t i = 0; i < expression.code.size(); ++i) {
      compute += fmt::format("const float v{} = {}; ", i, Value(expression.code[i]));
    }
    for (const auto& [input, element] : elements_) {
      source.Input(fmt::format("in{}", input), input, Start(input));
    }
    std::string stores;
    std::string sum_stores;
    const auto outputs = static_cast<int>(expression.results.size());
    for (int i = 0; i < outputs; ++i) {
      source.Output(fmt::format("out{}", i), i);
      compute += fmt::format("results[{}][lane] = v{}; ", i, expression.results[i]);
      if (const int sum = i - (outputs - map_.sums); sum >= 0) {
        sum_stores += fmt::format("out{}[column] = sums[{}]; ", i, sum);
      } else {
        stores += fmt::format("{1}(out{0} + first, results[{0}]) ", i,
                              map_.integers.contains(i) ? "STORE_INTEGERS" : "STORE_RUN");
      }
    }
    source.Define("ELEMENTS", count_)
        .Define("OUTPUTS", outputs)
        .Define("RUNS", runs_)
        .DefineText("LOAD_COLUMNS", column_loads_)
        .DefineText("LOAD_RUNS", run_loads_)
        .DefineText("COMPUTE", compute)
        .DefineText("STORE_RESULTS", stores)
        .DefineText("STORE_SUMS", sum_stores);
  }

  std::string Value(const Instruction& instruction) {
    if (instruction.op == Operator::kLoad) {
      const auto [element, is_new] = elements_.try_emplace(instruction.index);
      if (is_new) element->second = Element(instruction.index);
      return element->second;
    }
    if (instruction.op == Operator::kConstant) return FloatLiteral(instruction.constant);
    if (instruction.op == Operator::kUniform) return Uniform(instruction.index);
    const auto operand = [&](int i) { return fmt::format("v{}", instruction.operands[i]); };
    return fmt::format(fmt::runtime(Formula(instruction.op)), operand(0), operand(1), operand(2));
  }

  // Where a slice starts is no part of the source, so the steps of a sequence share one program.
  int64_t Start(int input) const {
    const auto slice = map_.slices.find(input);
    return slice != map_.slices.end() ? slice->second.start * planner_.input(input)[2] : 0;
  }

  // The Map's elements as a shape, and how far a step along each of its axes moves in the input.
  std::pair<Shape, Shape> Walk(int input) const {
    const Shape& x = planner_.input(input);
    if (const auto slice = map_.slices.find(input); slice != map_.slices.end()) {
      const int64_t run = slice->second.size * x[2];
      if (x[0] * run > 1) return {{x[0], run}, {x[1] * x[2], 1}};
    } else if (ElementCount(x) > 1) {
      Shape steps = DenseStrides(x);
      for (size_t axis = 0; axis < steps.size(); ++axis) steps[axis] *= x[axis] > 1 ? 1 : 0;
      return {map_.shape, steps};
    }
    return {{count_}, {0}};
  }

  // The text of the input's number for element i, and whatever must be loaded for it.
  std::string Element(int input) {
    const TensorType& type = planner_.signature().inputs[input];
    const auto [shape, steps] = Walk(input);
    const Strides strides(shape, steps);
    const bool sliced = map_.slices.contains(input);
    const bool aligned = !sliced || (Start(input) % width_ == 0 && steps[0] % width_ == 0);
    const bool in_runs = aligned && (strides.run() == count_ || strides.run() % width_ == 0);
    if (!in_runs || type.dtype == DType::kInt32 ||
        std::ranges::count(steps, 0) == std::ssize(steps)) {
      // A number that a whole run shares is loaded once, and so is what follows from it computed.
      const std::string at = strides.Offset(strides.stay() % width_ == 0 ? "first" : "i");
      return type.dtype == DType::kInt32 ? fmt::format("(float)in{}[{}]", input, at)
                                         : fmt::format("GET(in{} + {})", input, at);
    }
    if (!sliced && RowLength(type.shape, map_.shape) == columns_) {
      column_loads_ += fmt::format("LOAD(columns{0}, in{0} + column); ", input);
      return fmt::format("columns{}[lane]", input);
    }
    run_loads_ +=
        fmt::format("LOAD_RUN(runs[{}], in{} + {}) ", runs_, input, strides.Offset("first"));
    return fmt::format("runs[{}][lane]", runs_++);
  }

  std::string Uniform(int index) {
    const Draw& draw = map_.expression.draws[index];
    elements_.try_emplace(draw.counter);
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
  int64_t columns_;
  int width_;
  std::map<int, std::string> elements_;  // By each input that is read.
  int runs_ = 0;
  std::string run_loads_;
  std::string column_loads_;
};

}  // namespace

void PlanOp(const op::Map& map, Planner& planner) { MapWriter(map, planner).Write(); }

}  // namespace lionet::kernels
