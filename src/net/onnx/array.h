// The tensors of an ONNX graph while it is replayed, and the few functions of which its ops are
// made. An Array is a constant, known now, or a Value of the graph that is being built. A function
// of constants gives a constant, which is how shape arithmetic folds away.
//
// As in NumPy, an Array is its memory and strides, so Transpose, Reshape and Broadcast move
// nothing. Element-wise functions work in whatever order they find, and only an op that needs an
// order makes a copy. That is how transposes cancel, and how images stay channels-last.
//
// A graph whose batch is fixed runs on several groups of samples at once, as under JAX's vmap. The
// groups are a further, hidden axis of every Array.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "graph/expression.h"
#include "lionet/value.h"

namespace lionet::onnx {

// As ONNX numbers them. Constants are held as doubles, and all else as float32.
enum class Type {
  kLiteral = 0,  // A number in our own code, which takes the type of what it meets.
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kDouble = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
};

inline bool IsFloat(Type type) {
  using enum Type;
  return type == kFloat || type == kFloat16 || type == kDouble || type == kBfloat16;
}

// Up to here a float32 holds every whole number.
inline constexpr int64_t kMostIndices = int64_t{1} << 24;
inline constexpr int64_t kMostConstantElements = int64_t{1} << 26;

// Steps through memory. A stride of 0 repeats.
struct Run {
  int64_t size = 0;
  int64_t stride = 0;

  bool operator==(const Run&) const = default;
};
// Outermost first. An axis of size 1 has none, and one that a Reshape has merged may have several.
using Axis = std::vector<Run>;

// Says that each element of some memory is one function of the same element of `root`, and gives
// that function's values at a few points. They tell a GELU however it is spelt, and a mask.
struct Curve {
  static constexpr std::array kPoints = {0.0, 1.0, -1.0, 0.3, -0.6, 1.7, -2.5, 3.2, -5.0, 40.0};

  Value root;
  bool is_flag = false;  // Whether `root` holds only 0 and 1. Otherwise the function is smooth.
  std::optional<int> input = std::nullopt;  // Which of the graph's inputs `root` is.
  std::array<double, kPoints.size()> values = kPoints;

  // c, if the function is c times its argument.
  std::optional<double> Slope() const;
};

using Numbers = std::vector<double>;

struct Array {
  Array(double number);  // NOLINT(google-explicit-constructor)
  Array(Type of, const Shape& shape, Numbers elements);
  // `value` has the elements of [groups, shape...], in order.
  Array(Type of, const Shape& shape, Value value, int64_t groups = 1);

  // Sizes may be 0, but only those of a constant. A negative axis counts from the end.
  Shape shape() const;
  int rank() const { return static_cast<int>(axes.size()) - 1; }
  int64_t size(int64_t axis) const;
  int64_t elements() const;
  int64_t groups() const;
  // That of its innermost run; 0 for an axis of size 1.
  int64_t stride(int64_t axis) const;
  // Whether all its entries along the axis are the same memory.
  bool Repeats(int64_t axis) const;
  bool is_constant() const { return !memory; }
  // The one number that fills it, if it is such a constant.
  std::optional<double> Single() const;
  // Which of the graph's inputs of whole numbers it is, in whatever shape.
  std::optional<int> Input() const {
    return curve && curve->root.id() == memory->id() ? curve->input : std::nullopt;
  }

  Type type = Type::kLiteral;
  std::shared_ptr<const Numbers> numbers;
  std::optional<Value> memory;
  std::optional<Curve> curve;
  std::vector<Axis> axes;  // The first is that of the groups.
};

using Arrays = std::vector<Array>;
using Axes = std::vector<int>;

// ElementCount, for sizes that may be 0.
int64_t Product(const Shape& shape);
// From 0 to rank - 1. Throws if there is no such axis.
int CheckedAxis(int64_t axis, int rank);
// first, first + 1, ... before `end`.
Axes AxesFrom(int first, int end);
// The order that undoes a transpose.
Axes Inverse(const Axes& order);
Shape WithSize(Shape shape, int axis, int64_t size);
// As in NumPy.
Shape BroadcastShape(const Shape& a, const Shape& b);

// ---- Layout, in layout.cc.

// One size may be -1.
Array Reshape(const Array& x, Shape shape);
Array Transpose(const Array& x, const Axes& order);
Array MoveAxis(const Array& x, int64_t from, int64_t to);
Array Broadcast(const Array& x, const Shape& shape);
// With size 1 along each axis that repeats.
Array Compact(Array x);
// The groups as a first axis that all can see, and back.
Array Ungrouped(Array x);
Array Grouped(Array x);

// The elements in order. These throw unless x is a constant.
Numbers NumbersOf(const Array& x);
Shape IntegersOf(const Array& x);
// The elements of [groups, shape...] in order, as a Value of the shape `as`.
Value Dense(Graph& graph, const Array& x, const Shape& as);
// The same in x's own shape, for weights. Throws if they differ between the groups.
Value Weights(Graph& graph, const Array& x);

// For an op that works along one axis. `apply` gets each of `xs`, which may differ only along that
// axis, as [outer, size, inner], and may change the size. The other axes come in the order in which
// they lie. Under kInnermost, inner is 1.
enum class Place { kAnywhere, kInnermost };
using Values = std::vector<Value>;
Arrays Along(Graph& graph, Arrays xs, int axis, Place place,
             const std::function<Values(const Values&)>& apply);
// x as a matrix with that axis for its columns.
Array AlongRows(Graph& graph, const Array& x, int axis, const std::function<Value(Value)>& apply);

// ---- Element-wise, in arithmetic.cc. Shapes broadcast.

Array Apply(Operator op, Arrays xs);
// For constants alone.
Array Fold(Type type, Arrays xs, const std::function<double(const Numbers&)>& function);
// One of value.h's functions.
Array Apply(Graph& graph, const Array& x, const std::function<Value(Value)>& function);
Array Cast(Array x, Type type);
Array StopGradient(Array x);

inline Array operator-(const Array& a) { return Apply(Operator::kNegate, {a}); }
inline Array operator+(const Array& a, const Array& b) { return Apply(Operator::kAdd, {a, b}); }
inline Array operator-(const Array& a, const Array& b) {
  return Apply(Operator::kSubtract, {a, b});
}
inline Array operator*(const Array& a, const Array& b) {
  return Apply(Operator::kMultiply, {a, b});
}
// Not rounded, even for integers.
inline Array operator/(const Array& a, const Array& b) { return Apply(Operator::kDivide, {a, b}); }
inline Array Abs(const Array& a) { return Apply(Operator::kAbs, {a}); }
inline Array Floor(const Array& a) { return Apply(Operator::kFloor, {a}); }
inline Array Sqrt(const Array& a) { return Apply(Operator::kSqrt, {a}); }
inline Array Exp(const Array& a) { return Apply(Operator::kExp, {a}); }
inline Array Log(const Array& a) { return Apply(Operator::kLog, {a}); }
inline Array Tanh(const Array& a) { return Apply(Operator::kTanh, {a}); }
inline Array Sigmoid(const Array& a) { return Apply(Operator::kSigmoid, {a}); }
inline Array Min(const Array& a, const Array& b) { return Apply(Operator::kMin, {a, b}); }
inline Array Max(const Array& a, const Array& b) { return Apply(Operator::kMax, {a, b}); }
inline Array Greater(const Array& a, const Array& b) { return Apply(Operator::kGreater, {a, b}); }
inline Array Equal(const Array& a, const Array& b) { return Apply(Operator::kEqual, {a, b}); }
inline Array Not(const Array& a) { return Equal(a, 0); }
inline Array Select(const Array& condition, const Array& yes, const Array& no) {
  return Apply(Operator::kSelect, {condition, yes, no});
}
inline Array Clip(const Array& x, const Array& low, const Array& high) {
  return Min(Max(x, low), high);
}
// From 0 up to a positive `period`.
inline Array Wrapped(const Array& x, double period) { return x - Floor(x / period) * period; }
inline Array IsOdd(const Array& whole) { return Not(Equal(Wrapped(whole, 2), 0)); }
// Halves go to the even neighbour.
inline Array Round(const Array& x) {
  const Array low = Floor(x);
  return low + Select(Equal(x - low, 0.5), IsOdd(low), Greater(x - low, 0.5));
}
// Indices into an axis of that size, of which the negative ones count back from its end.
inline Array FromFront(const Array& indices, int64_t size) {
  return Select(Greater(0, indices), indices + static_cast<double>(size), indices);
}
// Towards 0.
inline Array Truncate(const Array& a) { return Select(Greater(0, a), -Floor(-a), Floor(a)); }

// ---- Cutting, joining and reducing, in movement.cc.

// 0, 1, ... count - 1, as int64, followed by `trailing` axes of size 1.
Array Iota(int64_t count, int trailing = 0);
// 0, 1, ... count - 1 as a tensor of the graph, which an export can let grow with the batch.
Array Counting(Graph& graph, int64_t count);
Array Slice(const Array& x, int axis, int64_t start, int64_t size);
Arrays Split(const Array& x, int axis, const Shape& sizes);
Array Concat(Arrays parts, int axis);
// With `before` and `after` entries of `filling` around the axis. A negative count cuts.
Array Pad(Array x, int axis, int64_t before, int64_t after, const Array& filling);
// The entries of an axis at `indices`, whose axes take its place. A negative one counts back.
Array Take(const Array& x, int axis, const Array& indices);
// `op` is kAdd, kMultiply, kMin or kMax. The axes stay, with size 1.
Array Reduce(Operator op, const Array& x, Axes axes);
inline Array Sum(const Array& x, const Axes& axes) { return Reduce(Operator::kAdd, x, axes); }
Array Mean(const Array& x, const Axes& axes);
// As in NumPy. A `bias` has one entry a column. A product of integers is always `exact`: see
// MatMulOptions.
Array MatMul(Graph& graph, const Array& a, const Array& b,
             const std::optional<Array>& bias = std::nullopt, bool exact = false);

}  // namespace lionet::onnx
