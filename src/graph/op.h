// Every op: its settings, inputs, outputs and formula. This is the contract of the back ends.
//
// Tensors are dense, row-major and float32 unless marked. Images are channels-last: S... stands for
// 1 to 3 spatial axes of an input, O... for those of an output and K... for a window's. An op
// writes every element of every output. Only a Map's output may share memory with an input.
//
// The shape rules take floats of 16 bits wherever they take float32, and name float32 for what
// comes out: which tensors are stored narrower is for the precision pass to say.
#pragma once

#include <map>
#include <set>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/expression.h"
#include "lionet/shape.h"
#include "lionet/window.h"

namespace lionet::op {

// x [outer, count, inner] -> y [outer, size, inner] = x[:, start : start + size, :].
struct Slice {
  static constexpr std::string_view kName = "Slice";
  int64_t start = 0;
  int64_t size = 0;
};

// Element-wise. Each output has `shape`. An input has the same rank, with each size equal or 1
// (broadcast), or else holds one element; it may be int32. An output may be the very buffer of an
// input that is neither broadcast nor sliced, so an element's inputs are all read before its
// outputs are written.
struct Map {
  static constexpr std::string_view kName = "Map";
  Shape shape;
  Expression expression;
  // The last `sums` results are not stored. Each is taken as a matrix of `columns`, and summed down
  // to an output [1, columns]. Such a Map shares no memory between inputs and outputs.
  int sums = 0;
  int64_t columns = 1;
  // Inputs [outer, count, inner] that stand for a slice of themselves, which has one element or as
  // many as `shape`.
  std::map<int, Slice> slices = {};
  // The stored results that are int32. Each is a kTruncate.
  std::set<int> integers = {};
  // For differentiation alone: see graph/gradient_rules.h.
  bool is_batch_norm = false;

  size_t stored() const { return expression.results.size() - sums; }
};

// x [outer, count, inner] -> y [outer, inner], summed over the middle axis.
struct Sum {
  static constexpr std::string_view kName = "Sum";
};

// x -> y, where axis i of y is axis order[i] of x.
struct Transpose {
  static constexpr std::string_view kName = "Transpose";
  std::vector<int> order;
};

// Any number of x_i [outer, count_i, inner] -> y [outer, sum of count_i, inner].
struct Concat {
  static constexpr std::string_view kName = "Concat";
};

// table [V, D], int32 indices [N] -> y [N, D] = table[indices]. An index outside [0, V) gives 0.
struct Gather {
  static constexpr std::string_view kName = "Gather";
};

// dy [N, D], int32 indices [N] -> dtable [rows, D]: row v sums the rows of dy whose index is v.
struct GatherGrad {
  static constexpr std::string_view kName = "GatherGrad";
  int64_t rows = 0;
};

// x [N, C, H, W] (channels first, as read), int32 cuts [N, 3] -> y [N, height, width, C]. A row of
// cuts is (top, left, flip), with the cut inside the image:
//   y[n, i, j, c] = x[n, c, top + i, left + (flip != 0 ? width - 1 - j : j)]
struct Crop {
  static constexpr std::string_view kName = "Crop";
  int64_t height = 0;
  int64_t width = 0;
};

// x [outer, count, inner], int32 first [size], weights [size, taps] -> y [outer, size, inner]:
//   y[:, i, :] = sum over t of weights[i, t] * x[:, first[i] + t, :]
// A tap of weight 0 is left out, and only such a tap may lie outside x. This product with a banded
// matrix is every kind of resizing, and each one's gradient.
struct Resample {
  static constexpr std::string_view kName = "Resample";
};

// a [M, K], b [K, N], optionally bias [N] -> y [M, N] = a b + bias. A transposed operand is stored
// with its last two axes swapped. a, b and y may all have one more, leading, batch axis. After
// differentiation, the bias may instead be an addend of y's own shape.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  bool transpose_a = false;
  bool transpose_b = false;
  bool exact = false;  // Whether it is computed in float32 in every precision.
};

// a [B, N, N], b [B, N, K] -> x [B, N, K], with a x = b. A general matrix is factored as P a = L U,
// by elimination with partial pivoting. Of a triangular one, nothing outside the triangle is read.
//
// For a singular matrix, all of its x is NaN. A triangular one is singular if its diagonal has a 0.
// A general one is if a pivot is no more than the rounding of what was subtracted to make it:
//   |U[k, k]| <= kLeastPivot * sum over j < k of |L[k, j] U[j, k]|
// Both sides scale alike with a row or a column, so a badly scaled matrix is not taken for
// singular.
struct Solve {
  static constexpr std::string_view kName = "Solve";
  static constexpr float kLeastPivot = 0x1p-19F;
  enum Form { kGeneral, kLower, kUpper };
  Form form = kGeneral;
  bool unit_diagonal = false;  // Of a triangular matrix: it is taken to be all 1, and is not read.
};

// x [N, S..., C], w [F, K..., C / groups], optionally bias [F] -> y [N, O..., F].
// Cross-correlation with zero padding; filter f reads the channels of group f / (F / groups).
struct Conv {
  static constexpr std::string_view kName = "Conv";
  Window window;
  int64_t groups = 1;
};

// dy, w -> dx, of `input_shape`.
struct ConvGradInput {
  static constexpr std::string_view kName = "ConvGradInput";
  Conv conv;
  Shape input_shape;
};

// dy, x -> dw.
struct ConvGradWeight {
  static constexpr std::string_view kName = "ConvGradWeight";
  Conv conv;
};

// x [N, S..., C] -> y [N, O..., C]; for kMax also int32 taps [N, O..., C], the row-major index in
// the window of the first maximum. Padding never wins a maximum. Every window holds a real cell.
struct Pool {
  static constexpr std::string_view kName = "Pool";
  Window window;
  PoolMode mode = PoolMode::kMax;
};

// dy (averages); dy, taps (kMax); or dy, x, y (kMaxAllTies) -> dx, of `input_shape`.
struct PoolGrad {
  static constexpr std::string_view kName = "PoolGrad";
  Pool pool;
  Shape input_shape;
};

// x [R, C] -> y = x (k + alpha / size * sum of x^2 over the `size` channels around)^-beta.
// `size` is odd. The window is cut at the ends; the divisor is not.
struct Lrn {
  static constexpr std::string_view kName = "Lrn";
  int64_t size = 1;
  float alpha = 1;
  float beta = 1;
  float k = 1;
};

// dy, x -> dx.
struct LrnGrad {
  static constexpr std::string_view kName = "LrnGrad";
  Lrn lrn;
};

// x [R, C] -> mean [1, C], variance [1, C] (over R, divided by R), and gain [1, C], which is
// 1 / sqrt(variance + epsilon). The rest of a batch norm, and its gradient, are Maps.
struct Moments {
  static constexpr std::string_view kName = "Moments";
  float epsilon = 1e-5F;
};

// x [R, C], scale [C], shift [C] -> y [R, C], mean [R], gain [R], with each row's own statistics:
//   gain = 1 / sqrt(variance + epsilon);  y = (x - mean) * gain * scale + shift
// Without `centers` the mean is taken to be 0, which makes it an RMS norm.
struct LayerNorm {
  static constexpr std::string_view kName = "LayerNorm";
  float epsilon = 1e-5F;
  bool centers = true;
};

// dy, x, scale, mean, gain -> level [R, 1], slope [R, 1]: each row's means of g and of g z, where
// g = dy * scale and z = (x - mean) * gain. The rest of the gradient is a Map.
struct LayerNormGrad {
  static constexpr std::string_view kName = "LayerNormGrad";
};

// x [N, T, H, D], cos [T, D / 2], sin [T, D / 2] -> y [N, T, H, D]. With j = i + D / 2:
//   y[i] = x[i] * cos[t, i] - x[j] * sin[t, i];  y[j] = x[j] * cos[t, i] + x[i] * sin[t, i]
// `backwards` negates the sines, which is also the gradient.
struct Rotate {
  static constexpr std::string_view kName = "Rotate";
  bool backwards = false;
};

// Attention of Tq queries to Tk keys in each of N sequences, with H heads of D features. G divides
// H, and head h of q reads head h / (H / G) of k and v. graph/attention.h gives the strides.
//
// q [N, Tq, H, D], k [N, Tk, G, D], v [N, Tk, G, D], and then the int32 inputs that the settings
// ask for: lengths [N], segments [N, Tk], offset [1], mask [N, Tk] and a Draw's counter [3]
//   -> y [N, Tq, H, D], log_sum [N, H, Tq]. For each sequence n and head h:
//   s[i, j] = scale * q[i] . k[j], over the keys j that query i sees
//   log_sum[i] = log(sum over j of exp(s[i, j]));  p[i, j] = exp(s[i, j] - log_sum[i])
//   y[i] = sum over j of p[i, j] * keep[i, j] * v[j]
// For a query that sees no key, y and log_sum are 0.
//
// Query i has the place i + offset among the keys, with the offset clamped to [0, Tk - Tq]. All but
// the mask leave it one range of keys, and neither end of that range falls as i rises. So kernels
// skip whole blocks.
//
// keep is 0 where a draw is below `dropout`, and else 1 / (1 - dropout). The draw is that of
// expression.h, with sample = first_sample + n and element = (h * Tq + i) * Tk + j. A vendor's
// fused kernel may draw its own instead, as a function of the counter and `stream` alone.
struct Attention {
  static constexpr std::string_view kName = "Attention";
  float scale = 1;
  // A query sees the keys j that pass each of these that is set:
  bool causal = false;        // j <= place
  int64_t window = 0;         // |place - j| < window
  bool has_lengths = false;   // j < max(1, lengths[n])
  bool has_segments = false;  // segments[n] is constant from j to place
  bool has_offset = false;
  bool has_mask = false;  // mask[n, j] != 0
  float dropout = 0;
  uint64_t stream = 0;
  // If above 0, this is G, and one input [N, T, H + 2 G, D] holds the heads of q, then k, then v.
  int64_t packed_key_heads = 0;
  // q, k, v and y are stored with their first two axes swapped.
  bool time_major = false;
};

// dy, y, log_sum, and then the inputs of the Attention -> dq, dk, dv, stored as q, k and v are: so
// one output if those are packed. With delta[i] = dy[i] . y[i]:
//   ds[i, j] = scale * p[i, j] * (keep[i, j] * dy[i] . v[j] - delta[i])
//   dq = ds k;  dk = ds^T q;  dv = (p keep)^T dy, the last two summed over the heads that share
//   them
struct AttentionGrad {
  static constexpr std::string_view kName = "AttentionGrad";
  Attention attention;
};

// x [R, C] -> y [R, C] = exp(x) / its sum over the row.
struct Softmax {
  static constexpr std::string_view kName = "Softmax";
};

// scores [R, C], int32 labels [R] in [0, C) -> loss [R], peak [R], total [R]:
//   peak = the row's greatest score;  x = scores - peak;  total = sum of exp(x)
//   loss = log(total) - (1 - smoothing) * x[label] - smoothing * mean of x
// Without smoothing the last term is left out, so a score may be -infinity. No probabilities are
// stored: the gradient is a Map that makes them again, and can overwrite the scores.
struct SoftmaxLoss {
  static constexpr std::string_view kName = "SoftmaxLoss";
  float smoothing = 0;
};

// scores [R, C], int32 labels [R] in [0, C) -> rank [R]: how many classes come before the label's.
// Class c does if its score is greater, or equal with c > label.
struct LabelRank {
  static constexpr std::string_view kName = "LabelRank";
};

// scores [R, C] -> int32 indices [R, k], in the order of LabelRank.
struct TopK {
  static constexpr std::string_view kName = "TopK";
  int64_t k = 1;
};

// x, in 16 bits or in blocks of 4-bit numbers (see base/dtype.h) -> y, the same numbers as floats.
// Every back end reads bfloat16 and the blocks here, even one that stores them nowhere else.
struct Widen {
  static constexpr std::string_view kName = "Widen";
};

}  // namespace lionet::op

namespace lionet {

using Op =
    std::variant<op::Map, op::Sum, op::Transpose, op::Slice, op::Concat, op::Gather, op::GatherGrad,
                 op::Crop, op::Resample, op::MatMul, op::Solve, op::Conv, op::ConvGradInput,
                 op::ConvGradWeight, op::Pool, op::PoolGrad, op::Lrn, op::LrnGrad, op::Moments,
                 op::LayerNorm, op::LayerNormGrad, op::Rotate, op::Attention, op::AttentionGrad,
                 op::Softmax, op::SoftmaxLoss, op::LabelRank, op::TopK, op::Widen>;

std::string_view OpName(const Op& op);

// How far a step along each axis moves in a tensor: the product of the sizes after it.
Shape DenseStrides(const Shape& shape);

// The shape rule. Throws, naming the op and the shapes, if the inputs do not suit the op.
std::vector<TensorType> OutputTypes(const Op& op, const std::vector<TensorType>& inputs);

// The types in which an op's kernels take one of its tensors. Mixed precision stores some floats in
// 16 bits; arithmetic stays float32.
enum class Storage {
  kNarrow,  // 16 bits under mixed precision: what a product, convolution or attention multiplies.
  kEither,
  kWide,  // Always float32: statistics, losses, sums and a norm's parameters.
  kInteger,
  kPacked,  // As a frozen parameter lies in memory, whatever the precision.
};

struct OpTraits {
  std::vector<Storage> inputs;  // The optional ones too.
  std::vector<Storage> outputs;
  double flops = 0;  // The multiplications and additions of a product, convolution or attention.
};

OpTraits TraitsOf(const Op& op, const std::vector<TensorType>& inputs,
                  const std::vector<TensorType>& outputs);
int64_t Flops(const Op& op, const std::vector<TensorType>& inputs);

}  // namespace lionet
