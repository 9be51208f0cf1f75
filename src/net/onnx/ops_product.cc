// ONNX's matrix products, and the linear algebra that Lionet adds to them.
#include <algorithm>

#include "base/fail.h"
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

// For a function of Values that takes the groups as a first axis, along which it broadcasts.
Array ByGroup(const Call& c, Arrays xs, const std::function<Value(const Values&)>& function) {
  Values operands;
  for (const Array& x : xs) operands.push_back(Dense(c.context.graph, x, Ungrouped(x).shape()));
  const Value y = function(operands);
  return {xs[0].type, {y.shape().begin() + 1, y.shape().end()}, y, y.size(0)};
}

Array EinsumOp(const Call& c) {
  return ByGroup(c, c.All(), [&](const Values& x) { return Einsum(c.Text("equation", ""), x, 1); });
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
    {{"Einsum"}, {EinsumOp}},
    {{"Gemm"}, {Gemm, "www"}},
    {{"MatMul"}, {MatMulOp, "ww"}},
    {{"lionet.Solve"}, {SolveOp<false>}},
    {{"lionet.SolveTriangular"}, {SolveOp<true>}},
};

}  // namespace
}  // namespace lionet::onnx
