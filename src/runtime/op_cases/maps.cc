// The op table's cases of Map.
#include <array>
#include <cmath>
#include <numbers>

#include "runtime/op_cases/list.h"

namespace lionet {
namespace {

// Writes an expression. Each method returns the position of the instruction that it adds.
class Code {
 public:
  int Load(int input) { return Append({.op = Operator::kLoad, .index = input}); }
  int Constant(float value) { return Append({.op = Operator::kConstant, .constant = value}); }
  int Uniform(const Draw& draw) {
    expression_.draws.push_back(draw);
    const int index = static_cast<int>(expression_.draws.size()) - 1;
    return Append({.op = Operator::kUniform, .index = index});
  }
  int Apply(Operator op, int a, int b = 0, int c = 0) {
    return Append({.op = op, .operands = {a, b, c}});
  }
  op::Map Map(const Shape& shape, const std::vector<int>& results) const {
    return {shape, {expression_.code, expression_.draws, results}};
  }

 private:
  int Append(const Instruction& instruction) {
    expression_.code.push_back(instruction);
    return static_cast<int>(expression_.code.size()) - 1;
  }

  Expression expression_;
};

// One output for each of `operators`, applied to the inputs in order.
op::Map EachOf(const Shape& shape, const std::vector<Operator>& operators) {
  Code code;
  std::array<int, 3> loads = {};
  for (int i = 0; i < Arity(operators.front()); ++i) loads.at(i) = code.Load(i);
  std::vector<int> results;
  results.reserve(operators.size());
  for (const Operator op : operators)
    results.push_back(code.Apply(op, loads[0], loads[1], loads[2]));
  return code.Map(shape, results);
}

// Input 0, times input 1, plus input 2, times input 3, and so on.
op::Map MultiplyAdd(const Shape& shape, int inputs) {
  Code code;
  int y = code.Load(0);
  for (int i = 1; i < inputs; ++i) {
    y = code.Apply(i % 2 == 1 ? Operator::kMultiply : Operator::kAdd, y, code.Load(i));
  }
  return code.Map(shape, {y});
}

// Inputs gradient, weight, velocity, rate -> weight, velocity.
op::Map Momentum(const Shape& shape) {
  Code code;
  const int weight = code.Load(1);
  const int kept = code.Apply(Operator::kMultiply, code.Load(2), code.Constant(0.9F));
  const int velocity = code.Apply(Operator::kAdd, kept, code.Load(0));
  const int change = code.Apply(Operator::kMultiply, velocity, code.Load(3));
  return code.Map(shape, {code.Apply(Operator::kSubtract, weight, change), velocity});
}

// Inputs x [N, H, W, C], counter -> x with elements dropped, the draw itself.
op::Map Dropout(const Shape& x) {
  Code code;
  const int draw = code.Uniform({.counter = 1,
                                 .stream = 0x9E3779B97F4A7C15,
                                 .sample_offset = 5,
                                 .element_offset = 11,
                                 .element_strides = {0, x[2], 1, x[1] * x[2]}});
  const int keep = code.Apply(Operator::kGreater, draw, code.Constant(0.3F));
  return code.Map(x, {code.Apply(Operator::kSelect, keep, code.Load(0), code.Constant(0)), draw});
}

class Maps : public CaseList {
 public:
  Maps() {
    AddOperators();
    AddMaps();
    AddSumsAndSlices();
  }

 private:
  void AddOperators() {
    using enum Operator;
    const double turn = 2 * std::numbers::pi - 1e-6;
    Add("unary", kTinyUnaligned,
        EachOf({211}, {kNegate, kAbs, kFloor, kExp, kErf, kCos, kTanh, kSigmoid, kRelu}),
        {Floats({211}, -turn, turn)});
    const std::vector<double> extremes = {
        0,  1,   -1, 1e-3, -1e-5, 1e-20, 0.4, 10,   -10,  20,    -20,  50,        -50,
        80, -80, 90, -110, 200,   -200,  1e4, -1e4, 1e30, -1e30, kNan, kInfinity, -kInfinity};
    const Shape list = {std::ssize(extremes)};
    Add("saturation", kTiny,
        EachOf(list, {kAbs, kFloor, kSqrt, kExp, kLog, kLog1p, kErf, kTanh, kSigmoid, kRelu}),
        {Listed({list}, extremes)});
    op::Map cast = EachOf({1031}, {kTruncate, kTruncate});
    cast.integers = {1};
    Add("to_integers", kTiny, cast, {Listed({{1031}}, extremes)});
    cast.shape = {40009};
    Add("to_many_integers", kLarge, cast, {Floats(cast.shape, -99, 99)});
    Add("root_and_log", kLarge, EachOf({10007}, {kSqrt, kLog, kLog1p}), {Floats({10007}, 0, 50)});
    Add("near_zero", kLarge, EachOf({10007}, {kLog1p, kErf, kExp, kTanh}), {Floats({10007})});
    const std::vector<Operator> binary = {kAdd, kSubtract, kMultiply, kDivide,
                                          kMin, kMax,      kGreater,  kEqual};
    const std::vector<double> operands = {0, 1, -1, 0.1, -7.3, 1e15, kNan, kInfinity, -kInfinity};
    Add("binary_on_every_pair", kTiny, EachOf({81}, binary),
        {Listed({{81}}, operands), Listed({{81}}, operands, 9)});
    Add("select_by_integers", kTinyUnaligned, EachOf({3, 7}, {kSelect}),
        {Integers({3, 7}, -1, 2), Listed({{3, 7}}, operands), Integers({1, 7}, -99999, 99999)});
    Add("activations", kLarge, EachOf({64, 1000}, {kExp, kErf, kTanh, kSigmoid, kRelu}),
        {Floats({64, 1000}, -12, 12)});
  }

  void AddMaps() {
    Code fill;
    Add("no_inputs", kTinyUnaligned,
        fill.Map({5, 3}, {fill.Constant(-1.5e-7F), fill.Constant(-INFINITY)}), {});
    Add("scalar", kTiny, MultiplyAdd({}, 2), {Floats({}), Floats({1, 1})});
    Add("broadcasts", kTinyUnaligned, MultiplyAdd({3, 1, 5, 7}, 6),
        {Floats({3, 1, 5, 7}), Floats({1, 1, 1, 7}), Floats({3, 1, 1, 1}), Floats({1, 1, 5, 1}),
         Floats({3, 1, 1, 7}), Floats({})});
    Add("in_place", kTiny, Momentum({68}), {Floats({68}), Floats({68}), Floats({68}), Floats({1})},
        {{0, 1}, {1, 2}});
    Code swap;
    Add("swap_in_place", kLargeUnaligned, swap.Map({4099}, {swap.Load(1), swap.Load(0)}),
        {Floats({4099}), Floats({4099})}, {{0, 0}, {1, 1}});
    const Shape block = {300007};
    Add("update", kLarge, Momentum(block),
        {Floats(block), Floats(block), Floats(block), Floats({})}, {{0, 1}, {1, 2}});
    Add("rows_and_columns", kLargeHalfAligned, MultiplyAdd({1031, 100}, 3),
        {Floats({1031, 100}), Floats({1031, 1}), Floats({1, 100})});
    Add("few_channels", kLargeUnaligned, MultiplyAdd({37, 29, 31, 3}, 3),
        {Floats({37, 1, 1, 3}), Floats({1, 29, 31, 1}), Integers({1, 1, 1, 3}, -9, 9)});

    const CaseInput counter = Counter();
    Add("dropout", kTiny, Dropout({3, 2, 5, 4}), {Floats({3, 2, 5, 4}), counter});
    Add("dropout_of_images", kLargeUnaligned, Dropout({11, 13, 17, 23}),
        {Floats({11, 13, 17, 23}), counter}, {{0, 0}});
    Code noise;
    Draw draw = {.stream = 1, .sample_axis = 1, .element_strides = {7, 0, 1}};
    const int first = noise.Uniform(draw);
    draw.stream = uint64_t{1} << 63;
    draw.element_offset = 0xFFFFFFF8;
    Add("two_draws_time_first", kTinyUnaligned, noise.Map({2, 9, 7}, {first, noise.Uniform(draw)}),
        {counter});
  }

  void AddSumsAndSlices() {
    // As a norm's gradient has it: one result is stored, and it and its product with x are summed.
    const auto add_sums = [&](const std::string& name, Form form, const Shape& x, int64_t columns) {
      Code code;
      const int g = code.Apply(Operator::kMultiply, code.Load(0), code.Load(2));
      const int centred = code.Apply(Operator::kSubtract, code.Load(1), code.Load(3));
      op::Map map = code.Map(x, {g, g, code.Apply(Operator::kMultiply, g, centred)});
      map.sums = 2;
      map.columns = columns;
      Add(name, form, map, {Floats(x), Floats(x), Floats({x[0], 1}), Floats({1, x[1]})});
    };
    add_sums("sums", kTinyUnaligned, {19, 5}, 5);
    add_sums("sums_of_many_rows", kLarge, {9001, 24}, 24);
    add_sums("sums_of_long_rows", kLarge, {67, 2052}, 2052);
    add_sums("sums_of_several_rows_at_once", kLargeHalfAligned, {306, 20}, 60);
    Add("many_rows_of_channels", kLarge, MultiplyAdd({20011, 48}, 3),
        {Floats({20011, 48}), Floats({1, 48}), Floats({1, 48})}, {{0, 0}});

    // As a recurrent cell has it: a time step, a gate, a gate that starts anywhere, and one number.
    const auto add_slices = [&](const std::string& name, Form form, int64_t rows, int64_t width) {
      op::Map map = MultiplyAdd({rows, width}, 4);
      map.slices = {{0, {2, 1}}, {1, {1, 1}}, {2, {3, width}}, {3, {4, 1}}};
      Add(name, form, map,
          {Floats({1, 3, rows * width}), Floats({rows, 3, width}), Floats({rows, width + 5, 1}),
           Floats({1, 6, 1})});
    };
    add_slices("slices", kTinyUnaligned, 3, 5);
    add_slices("slices_of_long_rows", kLarge, 131, 520);
  }
};

}  // namespace

std::vector<OpCase> MapCases() { return Maps().cases(); }

}  // namespace lionet
