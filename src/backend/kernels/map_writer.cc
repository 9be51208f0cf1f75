#include "backend/kernels/map_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/dtype.h"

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
      return "EXP({0})";
    case Operator::kLog:
      return "log({0})";
    case Operator::kLog1p:
      return "log1p({0})";
    case Operator::kErf:
      return "ERF({0})";
    case Operator::kCos:
      return "cos({0})";
    case Operator::kTanh:
      return "tanh({0})";
    case Operator::kSigmoid:
      return "RECIPROCAL(1.0f + EXP(-{0}))";
    case Operator::kRelu:
      return "{0} < 0.0f ? 0.0f : {0}";
    case Operator::kAdd:
      return "{0} + {1}";
    case Operator::kSubtract:
      return "{0} - {1}";
    case Operator::kMultiply:
      return "PRODUCT({0}, {1})";
    case Operator::kDivide:
      return "QUOTIENT({0}, {1})";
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
  MapWriter(const PlacedMap& placed, const MapWalk& walk)
      : placed_(placed),
        map_(placed.map),
        in_(placed.inputs),
        walk_(walk),
        count_(ElementCount(map_.shape)) {}

  MapLoads Write(Source& source) {
    const Expression& expression = map_.expression;
    std::string compute;
    for (size_t i = 0; i < expression.code.size(); ++i) {
      compute += fmt::format("const float v{} = {}; ", i, Value(expression.code[i]));
    }
    for (const int input : read_) {
      source.Input(fmt::format("in{}", input), placed_.first_input + input, Start(input));
    }
    std::string stores;
    std::string sum_stores;
    const auto outputs = static_cast<int>(expression.results.size());
    for (int i = 0; i < outputs; ++i) {
      compute += fmt::format("results[{}][lane] = v{}; ", i, expression.results[i]);
      const std::optional<int>& output = placed_.outputs[i];
      if (!output) continue;
      source.Output(fmt::format("out{}", i), *output);
      if (const int sum = i - (outputs - map_.sums); sum >= 0) {
        sum_stores += fmt::format("PUT(out{} + column, sums[{}]); ", i, sum);
      } else {
        stores += fmt::format("{1}(out{0} + first, results[{0}]) ", i,
                              map_.integers.contains(i) ? "STORE_INTEGERS" : "STORE_RUN");
      }
    }
    source.Define("ELEMENTS", count_)
        .Define("OUTPUTS", outputs)
        .Define("MAP_SUMS", map_.sums)
        .Define("RUNS", runs_)
        .Define("QUICK", IsQuick() ? 1 : 0)
        .DefineText("LOAD_COLUMNS", column_loads_)
        .DefineText("LOAD_RUNS", run_loads_)
        .DefineText("PREFETCH_RUNS", prefetches_)
        .DefineText("COMPUTE", compute)
        .DefineText("STORE_RESULTS", stores)
        .DefineText("STORE_SUMS", sum_stores);
    // An op that hands on its results needs its own multiply-adds.
    if (walk_.held.empty()) source.Exact();
    return {runs_, !column_loads_.empty()};
  }

 private:
  // Numbers that come in 16 bits are not worth the last 2 of a float's 24.
  bool IsQuick() const {
    const auto is_narrow = [&](const TensorType& type) {
      return IsNarrow(type.dtype) && type.elements() >= count_;
    };
    return std::ranges::any_of(in_, is_narrow) && !NeedsExactRounding(map_.expression);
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
    return slice != map_.slices.end() ? slice->second.start * in_[input].shape[2] : 0;
  }

  // The Map's elements as a shape, and how far a step along each of its axes moves in the input.
  std::pair<Shape, Shape> Walk(int input) const {
    const Shape& x = in_[input].shape;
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
    if (const auto held = walk_.held.find(input); held != walk_.held.end()) return held->second;
    read_.insert(input);
    const TensorType& type = in_[input];
    const auto [shape, steps] = Walk(input);
    const Strides strides(shape, steps);
    const bool sliced = map_.slices.contains(input);
    const bool aligned =
        !sliced || (Start(input) % walk_.width == 0 && steps[0] % walk_.width == 0);
    const bool in_runs = aligned && (strides.run() == count_ || strides.run() % walk_.width == 0);
    if (!in_runs || type.dtype == DType::kInt32 ||
        std::ranges::count(steps, 0) == std::ssize(steps)) {
      // A number that a whole run shares is loaded once, and so is what follows from it computed.
      const std::string at = strides.Offset(strides.stay() % walk_.width == 0 ? "first" : "i");
      return type.dtype == DType::kInt32 ? fmt::format("(float)in{}[{}]", input, at)
                                         : fmt::format("GET(in{} + {})", input, at);
    }
    if (!sliced && RowLength(type.shape, map_.shape) == walk_.columns) {
      column_loads_ += fmt::format("LOAD(columns{0}, in{0} + column); ", input);
      return fmt::format("columns{}[lane]", input);
    }
    run_loads_ +=
        fmt::format("LOAD_RUN(runs[{}], in{} + {}) ", runs_, input, strides.Offset("first"));
    if (type.elements() >= count_) {
      prefetches_ += fmt::format("PREFETCH(in{} + {}); ", input, strides.Offset("first"));
    }
    return fmt::format("runs[{}][lane]", runs_++);
  }

  std::string Uniform(int index) {
    const Draw& draw = map_.expression.draws[index];
    read_.insert(draw.counter);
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

  const PlacedMap& placed_;
  const op::Map& map_;
  const std::vector<TensorType>& in_;
  const MapWalk& walk_;
  int64_t count_;
  std::map<int, std::string> elements_;  // By input.
  std::set<int> read_;                   // The inputs that come from memory.
  int runs_ = 0;
  std::string run_loads_;
  std::string prefetches_;
  std::string column_loads_;
};

}  // namespace

PlacedMap::PlacedMap(const Signature& signature, int inputs_before, int outputs_before)
    : map(std::get<op::Map>(signature.op)), inputs(signature.inputs), first_input(inputs_before) {
  for (int i = 0; i < std::ssize(signature.outputs); ++i) outputs.emplace_back(outputs_before + i);
}

MapLoads DefineMap(const PlacedMap& placed, const MapWalk& walk, Source& source) {
  return MapWriter(placed, walk).Write(source);
}

// The length of the rows along which this input is broadcast, or 0 if it is not one such row.
int64_t RowLength(const Shape& input, const Shape& whole) {
  const int64_t elements = ElementCount(input);
  if (elements == 1 || elements >= ElementCount(whole)) return 0;
  const auto same = std::mismatch(input.rbegin(), input.rend(), whole.rbegin()).first;
  return ElementCount({same.base(), input.end()}) == elements ? elements : 0;
}

bool NeedsExactRounding(const Expression& expression) {
  using enum Operator;
  std::vector<bool> is_rounded;
  for (const Instruction& step : expression.code) {
    const bool follows = std::any_of(step.operands.begin(), step.operands.begin() + Arity(step.op),
                                     [&](int operand) { return is_rounded[operand]; });
    if (follows && (step.op == kFloor || step.op == kTruncate || step.op == kEqual)) return true;
    is_rounded.push_back(follows || step.op == kDivide || step.op == kExp || step.op == kErf);
  }
  return false;
}

}  // namespace lionet::kernels
