// ONNX's matrix products, a DFT among them, and the linear algebra that Lionet adds to them.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "graph/graph.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

Array MatMulOp(const Call& c) {
  if (std::optional<Array> attended = RecognizeAttention(c)) return *attended;
  return MatMul(c.context.graph, c[0], c[1]);
}

Array Gemm(const Call& c) {
  const Array a = Transpose(c[0], c.Flag("transA") ? Axes{1, 0} : Axes{0, 1});
  const Array b = Transpose(c[1], c.Flag("transB") ? Axes{1, 0} : Axes{0, 1});
  const auto times = [&](const Array& x, const char* factor) {
    return c.Float(factor, 1) == 1 ? x : x * c.Float(factor, 1);
  };
  if (c.Has(2) && c[2].shape() == Shape{b.size(1)} && c.Float("alpha", 1) == 1) {
    return MatMul(c.context.graph, a, b, times(c[2], "beta"));
  }
  const Array y = times(MatMul(c.context.graph, a, b), "alpha");
  return c.Has(2) ? y + times(c[2], "beta") : y;
}

// What a DFT of length n multiplies by: [inputs, 2, outputs, 2], by real and imaginary parts.
Array FourierMatrix(int64_t n, int64_t inputs, int64_t outputs, bool inverse) {
  const auto length = static_cast<double>(n);
  const Array turns = Wrapped(Iota(inputs, 3) * Iota(outputs, 1), length);
  // Each of the four parts is a cosine, later by so many quarters of a turn.
  const Array quarters = (Iota(2, 2) - Iota(2)) * (inverse ? -1 : 1);
  return Fold(Type::kFloat, {turns, quarters}, [&](const Numbers& x) {
    const double cosine = std::cos((4 * x[0] / length - x[1]) * std::numbers::pi / 2);
    return std::abs(cosine) < 1e-12 ? 0 : cosine / (inverse ? length : 1);
  });
}

// The last axis holds a real part and perhaps an imaginary one. `onesided` keeps the first half of
// a spectrum; the inverse then takes such a half, and gives real numbers.
Array Dft(const Call& c) {
  constexpr int64_t kLongest = 2048;
  const int64_t usual = c.context.opset < 20 ? c.Int("axis", 1) : -2;
  const int axis = CheckedAxis(c.Has(2) ? IntegersOf(c[2])[0] : usual, c[0].rank());
  const bool inverse = c.Flag("inverse");
  const bool from_half = inverse && c.Flag("onesided");
  const int64_t given = c[0].size(axis);
  const int64_t n = c.Has(1) ? IntegersOf(c[1])[0] : from_half ? 2 * (given - 1) : given;
  if (n < 1 || n > kLongest) throw BadInput("its length of {} is not from 1 to {}", n, kLongest);
  const int64_t inputs = std::min(given, from_half ? n / 2 + 1 : n);
  const int64_t outputs = c.Flag("onesided") && !inverse ? n / 2 + 1 : n;
  Array matrix = Slice(FourierMatrix(n, inputs, outputs, inverse), 1, 0, c[0].size(-1));
  if (from_half) {
    const Array is_own_mirror = Equal(Wrapped(2 * Iota(inputs, 3), static_cast<double>(n)), 0);
    matrix = Slice(matrix, 3, 0, 1) * Select(is_own_mirror, 1, 2);
  }
  const Array x = MoveAxis(Slice(c[0], axis, 0, inputs), axis, -2);
  const int64_t width = inputs * c[0].size(-1);
  const Array y = MatMul(c.context.graph, Reshape(x, {-1, width}), Reshape(matrix, {width, -1}), {},
                         /*exact=*/true);
  const Shape shape = WithSize(WithSize(x.shape(), x.rank() - 2, outputs), x.rank() - 1, -1);
  return MoveAxis(Reshape(y, shape), -2, axis);
}

// For a function of Values that takes the groups as a first axis, along which it broadcasts.
Array ByGroup(const Call& c, Arrays xs, const std::function<Value(const Values&)>& function) {
  Values operands;
  for (const Array& x : xs) operands.push_back(Dense(c.context.graph, x, Ungrouped(x).shape()));
  const Value y = function(operands);
  return {xs[0].type, {y.shape().begin() + 1, y.shape().end()}, y, y.size(0)};
}

// As in MatMul, the products of integers are exact.
Array EinsumOp(const Call& c) {
  std::vector<lionet::Node>& nodes = c.context.graph.nodes;
  return ByGroup(c, c.All(), [&](const Values& x) {
    const size_t first = nodes.size();
    const Value y = Einsum(c.Text("equation", ""), x, 1);
    for (lionet::Node& node : std::span(nodes).subspan(first)) {
      auto* product = std::get_if<op::MatMul>(std::get_if<Op>(&node.kind));
      if (product != nullptr) product->exact = !IsFloat(c[0].type);
    }
    return y;
  });
}

template <bool kTriangular>
Array SolveOp(const Call& c) {
  Arrays xs = {c[0], c[1]};
  const int rank = std::max({c[0].rank(), c[1].rank(), 2});
  for (Array& x : xs) x = Broadcast(x, BroadcastShape(x.shape(), Shape(rank, 1)));
  return ByGroup(c, xs, [&](const Values& x) {
    return kTriangular ? SolveTriangular(x[0], x[1], {c.Flag("upper"), c.Flag("unit_diagonal")})
                       : Solve(x[0], x[1]);
  });
}

const Registration<Rule> kProductOps[] = {
    {{"DFT"}, {Dft, "-cc"}},
    {{"Einsum"}, {EinsumOp}},
    {{"Gemm"}, {Gemm, "www"}},
    {{"MatMul"}, {MatMulOp, "ww"}},
    {{"lionet.Solve"}, {SolveOp<false>}},
    {{"lionet.SolveTriangular"}, {SolveOp<true>}},
};

}  // namespace
}  // namespace lionet::onnx
