// The vocabulary of layers and updaters. Nothing here computes: each function adds an op to a graph
// that Lionet differentiates, fuses and runs on any device. A misfit shape throws an Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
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
// log(1 + a), without losing a small a.
Value Log1p(Value a);
Value Erf(Value a);
// For |a| <= 2 pi.
Value Cos(Value a);
Value Tanh(Value a);
Value Sigmoid(Value a);
Value Relu(Value a);
// a where it is positive, else slope * a.
Value LeakyRelu(Value a, float slope);
// a (1 + erf(a / sqrt(2))) / 2.
Value Gelu(Value a);
// GPT-2's approximation: a (1 + tanh(sqrt(2 / pi) (a + 0.044715 a^3))) / 2.
Value GeluTanh(Value a);
// a sigmoid(a).
Value Silu(Value a);
// -t log(p) - (1 - t) log(1 - p) for p = sigmoid(scores) and t = targets; finite for any score.
Value SigmoidCrossEntropy(Value scores, Value targets);
Value Min(Operand a, Operand b);
Value Max(Operand a, Operand b);
// 1 where it holds, else 0.
Value Greater(Operand a, Operand b);
Value Equal(Operand a, Operand b);
// `yes` where `condition` is not 0, else `no`.
Value Select(Value condition, Operand yes, Operand no);
Value Broadcast(Value a, const Shape& shape);
// To kFloat32, or to kInt32: towards 0, within its range, NaN as the least, and with no gradient.
// Element-wise functions take either type, and compute in floats.
Value Cast(Value a, DType dtype);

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
// Parts of one shape, along a new axis, which is axis `axis` of the result.
Value Stack(const std::vector<Value>& parts, int axis);
// The axis stays, with size 1.
Value Sum(Value x, int axis);
// The entries of an axis at `indices`, whose axes take its place: table [V, D], indices [N] ->
// [N, D]. Indices are int32, or whole numbers as floats; one outside the axis gives zeros.
Value Gather(Value table, Value indices, int axis = 0);
// x [N, C, H, W], cuts [N, 3] of (top, left, flip) -> [N, height, width, C]. It has no gradient.
Value Crop(Value x, Value cuts, int64_t height, int64_t width);

// ---- Linear algebra.

// A sum of products, written as for NumPy: "ij,jk->ik" is a matrix product, and "ii" a trace. A
// letter that the result lacks is summed over, "..." stands for any further axes, and sizes of 1
// broadcast. Without "->", the result has the letters that occur once, in the order of ASCII.
// The first `batch_axes` axes of every operand, and of the result, come before those of `equation`.
Value Einsum(std::string_view equation, const std::vector<Value>& operands, int batch_axes = 0);

// a [..., N, N], b [..., N, K] -> x [..., N, K], with a x = b. The leading axes broadcast. It is
// float32 under any precision. Where a matrix is singular to that precision, its x is NaN.
Value Solve(Value a, Value b);

struct Triangle {
  bool upper = false;
  bool unit_diagonal = false;  // Take the diagonal to be all 1.
};
// The same, reading only one triangle of a.
Value SolveTriangular(Value a, Value b, Triangle triangle = {});

// ---- The heavy ops. Images are channels-last, [N, S..., C], with 1 to 3 spatial axes.

struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<Value> bias = std::nullopt;
  // In float32 in every precision, as indices, coordinates and fixed transforms need.
  bool exact = false;
};
// a [M, K], b [K, N] -> [M, N]; or all three with the same leading batch axes.
Value MatMul(Value a, Value b, const MatMulOptions& options = {});
// filters [F, K..., C / groups], bias [F] -> [N, O..., F].
Value Convolve(Value x, Value filters, std::optional<Value> bias, const Window& window,
               int64_t groups = 1);
// The transpose of Convolve: filters [C, K..., F / groups], bias [F] -> [N, O..., F], with
//   O = (S - 1) * stride - pad - pad_end + (size - 1) * dilation + 1 + output_padding.
// `output_padding` has an entry an axis, each below the stride, or is empty for zeros.
Value ConvolveTransposed(Value x, Value filters, std::optional<Value> bias, const Window& window,
                         const Shape& output_padding = {}, int64_t groups = 1);
Value Pool(Value x, const Window& window, PoolMode mode);
// With the output's sizes rounded up, so a last window may overhang the padding; it never starts in
// the padding. No average counts the overhang.
Value PoolRoundingUp(Value x, const Window& window, PoolMode mode);
// Over all spatial axes, which stay, with size 1.
Value GlobalPool(Value x, PoolMode mode);

// For output i of `to` along an axis of `from` inputs. These are PyTorch's modes.
enum class ResizeMode {
  kNearest,        // Input floor(i * from / to).
  kLinear,         // Interpolated at (i + 0.5) * from / to - 0.5; bilinear over two axes.
  kLinearCorners,  // Interpolated at i * (from - 1) / (to - 1), so the corners align.
  kArea            // The mean of inputs floor(i * from / to) up to ceil((i + 1) * from / to).
};
// x [N, S..., C] -> [N, sizes..., C].
Value Resize(Value x, const Shape& sizes, ResizeMode mode);

// x (k + alpha / size * sum of x^2 over `size` neighbours along the last axis)^-beta.
Value LocalResponseNorm(Value x, int64_t size, float alpha, float beta, float k);

struct Normalized {
  Value output;
  Value mean;      // [C], without gradient
  Value variance;  // [C], divided by the count, without gradient
};
// Normalises each entry of the last axis over all other axes.
Normalized BatchNorm(Value x, Value scale, Value shift, float epsilon);

// Normalises over the last axis. scale and shift are [C].
Value LayerNorm(Value x, Value scale, std::optional<Value> shift, float epsilon);

// x / sqrt(the mean of x^2 over the last axis + epsilon) * scale.
Value RmsNorm(Value x, Value scale, float epsilon);

// Rotary positions. In each head of x [N, T, H, D], features i and i + D / 2 turn by an angle,
// whose cosines and sines are [T, D / 2] and get no gradient.
Value Rotate(Value x, Value cosines, Value sines);

// What an op needs to draw random numbers of its own.
struct Noise {
  Value counter;        // int32 [3]: the step's key, in two words, and the first sample's number.
  uint64_t stream = 0;  // Tells this use from every other in the step.
};

// Query i has the place p = i + offset among the keys. It sees the keys j that no option hides.
struct AttentionOptions {
  // Of the scores. The default is 1 / sqrt(D).
  std::optional<float> scale = std::nullopt;
  // Hides j > p.
  bool causal = false;
  // If above 0, hides |p - j| >= window.
  int64_t window = 0;
  // [N, Tk]: hides the keys whose entry is 0, such as padding.
  std::optional<Value> mask = std::nullopt;
  // [N]: hides the keys from a sequence's length on. A length below 1 counts as 1.
  std::optional<Value> lengths = std::nullopt;
  // [N, Tk], whole numbers: hides the keys outside the run of equal ids in which p lies. That keeps
  // packed documents apart.
  std::optional<Value> segments = std::nullopt;
  // One whole number from 0 to Tk - Tq, for k and v that are a cache. The default is 0.
  std::optional<Value> offset = std::nullopt;
  // Of the probabilities. Above 0, it needs `noise`.
  float dropout = 0;
  std::optional<Noise> noise = std::nullopt;
};
// softmax(scale * q k^T) v for each sequence and head, without storing the scores. A query that
// sees no key gives zeros.
// q [N, Tq, H, D], k and v [N, Tk, G, D] -> [N, Tq, H, D]. Each H / G heads in a row share a head
// of k and v.
// A layer pays no copy, forward or backward, to Slice all three in order out of the heads of one
// tensor, nor to Transpose them from [T, N, ...] and the result back.
Value Attention(Value q, Value k, Value v, const AttentionOptions& options = {});

// Over the last axis.
Value Softmax(Value x);

struct CrossEntropy {
  Value loss;           // [R]
  Value probabilities;  // [R, C]; they cost nothing unless they are used.
};
// scores [R, C], int32 labels [R]. The target spreads the share `smoothing` over all classes.
CrossEntropy SoftmaxCrossEntropy(Value scores, Value labels, float smoothing = 0);
// [R]: 1 where the label is among the k best scores. Of equal scores the higher index is better.
Value InTopK(Value scores, Value labels, int64_t k);
// [R, k]: the indices of the k best scores, best first, as floats.
Value TopK(Value scores, int64_t k);

}  // namespace lionet
