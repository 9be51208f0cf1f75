// Linear algebra on each sample. Neither layer has a parameter.
//   kEinsum  the sum of products that `equation` gives, over the axes of one sample
//   kSolve   a [N, ..., M, M], b [N, ..., M, K] or [N, ..., M] -> x, of b's shape, with
//            (a + ridge I) x = b
#include "base/fail.h"
#include "lionet/layer.h"
#include "net/layout.h"

namespace lionet {
namespace {

Tensor SumOfProducts(LayerContext& layer) {
  Values operands;
  for (int i = 0; i < layer.source_count(); ++i) {
    operands.push_back(ChannelsFirst(layer.Source(i)).value);
  }
  const Value y = Einsum(layer.conf().einsum_conf().equation(), operands, 1);
  return {y.rank() == 1 ? Reshape(y, {-1, 1}) : y};
}

Tensor SolveSystems(LayerContext& layer) {
  const SolveProto& conf = layer.conf().solve_conf();
  if (conf.unit_diagonal() && (conf.matrix() == SolveProto::GENERAL || conf.ridge() != 0)) {
    throw BadInput("its `unit_diagonal` needs a `matrix` of LOWER or UPPER, and no `ridge`");
  }
  const Tensor matrices = ChannelsFirst(layer.Source(0));
  const Tensor sides = ChannelsFirst(layer.Source(1));
  Value a = matrices.value;
  Shape columns = sides.value.shape();
  if (std::ssize(columns) < a.rank()) columns.push_back(1);
  if (a.rank() < 3 || a.size(-1) != a.size(-2) ||
      Shape(columns.begin(), columns.end() - 1) != Shape(a.shape().begin(), a.shape().end() - 1)) {
    throw BadInput(
        "it cannot solve samples of {} for {}: they must end in MxM and in MxK or M, after equal "
        "sizes",
        SampleShape(matrices), SampleShape(sides));
  }
  if (conf.ridge() != 0) {
    const int64_t size = a.size(-1);
    a = a + conf.ridge() * Equal(Count(layer.graph(), {size, 1}), Count(layer.graph(), {1, size}));
  }
  const Value b = Reshape(sides.value, columns);
  const Value x =
      conf.matrix() == SolveProto::GENERAL
          ? Solve(a, b)
          : SolveTriangular(a, b, {conf.matrix() == SolveProto::UPPER, conf.unit_diagonal()});
  return {Reshape(x, sides.value.shape())};
}

const Registration<Layer> kLinearAlgebraLayers[] = {
    {{"kEinsum"}, {.build = SumOfProducts, .traits = Always({.required = "einsum_conf.equation"})}},
    {{"kSolve"}, {SolveSystems}},
};

}  // namespace
}  // namespace lionet
