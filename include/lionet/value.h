// The vocabulary of layers and updaters. Nothing here computes: each function adds an op to a graph
// that Lionet differentiates, fuses and runs on any device. A misfit shape throws an Error.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lionet/shape.h"
#include "lionet/window.h"

namespace lionet {

class Graph;

// A tensor that the graph will compute. Cheap to copy.
class Value {
 public:
  Value(Graph& graph, int id) : graph_(&graph), id_(id) {}

  const TensorType& type() const;
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  // A negative axis counts from the end, here and below.
  int64_t size(int axis) const;

  Graph& graph() const { return *graph_; }
  int id() const { return id_; }

 private:
  Graph* graph_;
  int id_;
};

// ---- Element-wise. Shapes broadcast as in NumPy. At least one operand is a Value.

struct Operand {
  Operand(Value tensor) : value(tensor) {}     // NOLINT(google-explicit-constructor)
  Operand(float number) : constant(number) {}  // NOLINT(google-explicit-constructor)

  std::optional<Value> value;
  float constant = 0;
};

Value operator-(Value a);
Value operator+(Operand a, Operand b);
Value operator-(Operand a, Operand b);
Value operator*(Operand a, Operand b);
Value operator/(Operand a, Operand b);
Value Abs(Value a);
Value Floor(Value a);
Value Sqrt(Value a);
Value Exp(Value a);
Value Log(Value a);
// For |a| <= 2 pi. It has no gradient.
Value Cos(Value a);
Value Tanh(Value a);
Value Sigmoid(Value a);
Value Relu(Value a);
Value Min(Operand a, Operand b);
Value Max(Operand a, Operand b);
// 1 where it holds, else 0.
Value Greater(Operand a, Operand b);
Value Equal(Operand a, Operand b);
// `yes` where `condition` is not 0, else `no`.
Value Select(Value condition, Operand yes, Operand no);
Value Broadcast(Value a, const Shape& shape);

// ---- Constants.

Value Fill(Graph& graph, const Shape& shape, float number);
Value Constant(Graph& graph, const Shape& shape, std::vector<float> numbers);
// indices [R] -> [R, classes], 1 at each row's index.
Value OneHot(Value indices, int64_t classes);

// ---- Views, which cost nothing.

// One size may be -1, for all that is left.
Value Reshape(Value x, Shape shape);
// x itself, through which `factor` times the gradient flows back.
Value ScaleGradient(Value x, float factor);
inline Value StopGradient(Value x) { return ScaleGradient(x, 0); }

// ---- Rearranging and summing.

// Axis i of the result is axis order[i] of x.
Value Transpose(Value x, const std::vector<int>& order);
Value Slice(Value x, int axis, int64_t start, int64_t size);
// `count` equal slices, whose gradients are joined by one Concat.
std::vector<Value> Split(Value x, int axis, int64_t count);
Value Concat(const std::vector<Value>& parts, int axis);
// The axis stays, with size 1.
Value Sum(Value x, int axis);
// table [V, D], int32 indices [N] -> [N, D].
Value Gather(Value table, Value indices);
// x [N, C, H, W], cuts [N, 3] of (top, left, flip) -> [N, height, width, C]. It has no gradient.
Value Crop(Value x, Value cuts, int64_t height, int64_t width);

// ---- The heavy ops. Images are channels-last, [N, S..., C], with 1 to 3 spatial axes.

struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<Value> bias = std::nullopt;
};
// a [M, K], b [K, N] -> [M, N]; or all three with a leading batch axis.
Value MatMul(Value a, Value b, const MatMulOptions& options = {});
// filters [F, K..., C / groups], bias [F] -> [N, O..., F].
Value Convolve(Value x, Value filters, std::optional<Value> bias, const Window& window,
               int64_t groups = 1);
Value Pool(Value x, const Window& window, PoolMode mode);
// x (k + alpha / size * sum of x^2 over `size` neighbours along the last axis)^-beta.
Value LocalResponseNorm(Value x, int64_t size, float alpha, float beta, float k);

struct Normalized {
  Value output;
  Value mean;      // [C], without gradient
  Value variance;  // [C], divided by the count, without gradient
};
// Normalises each entry of the last axis over all other axes.
Normalized BatchNorm(Value x, Value scale, Value shift, float epsilon);

// Over the last axis.
Value Softmax(Value x);

struct CrossEntropy {
  Value loss;           // [R]
  Value probabilities;  // [R, C]
};
// scores [R, C], int32 labels [R].
CrossEntropy SoftmaxCrossEntropy(Value scores, Value labels);
// [R]: 1 where the label is among the k best scores. Of equal scores the higher index is better.
Value InTopK(Value scores, Value labels, int64_t k);
// [R, k]: the indices of the k best scores, best first, as floats.
Value TopK(Value scores, int64_t k);

}  // namespace lionet
