// The layers that compute with several sources and have no parameter.
//   kEltwise, kAdd  a + b + ..., or another `operation`. Sizes of 1 broadcast, and a source with
//                   fewer axes gets such sizes at its end: [N, C] joins [N, C, H, W] by channel.
//   kMatMul         a [N, ..., M, K], b [N, ..., K, P] -> [N, ..., M, P]
#include <algorithm>
#include <tuple>

#include "base/fail.h"
#include "base/text.h"
#include "lionet/layer.h"
#include "net/layout.h"

namespace lionet {
namespace {

Value Combine(EltwiseProto::Operation operation, Value a, Value b) {
  switch (operation) {
    case EltwiseProto::SUB:
      return a - b;
    case EltwiseProto::PROD:
      return a * b;
    case EltwiseProto::DIV:
      return a / b;
    case EltwiseProto::MAX:
      return Max(a, b);
    case EltwiseProto::MIN:
      return Min(a, b);
    default:
      return a + b;
  }
}

// x with the rank and the layout of `like`.
Value Aligned(const Tensor& x, const Tensor& like) {
  const int rank = like.value.rank();
  if (x.value.rank() == rank && x.channels_last == like.channels_last) return x.value;
  Shape shape = JobShape(x);
  shape.resize(rank, 1);
  const Value raised = Reshape(ChannelsFirst(x).value, shape);
  return like.channels_last ? Transpose(raised, ChannelsLastOrder(rank)) : raised;
}

std::vector<Tensor> SourcesToJoin(LayerContext& layer) {
  const int count = std::max(2, layer.source_count());
  // Features that broadcast are needed by every worker, so such a join stays on one.
  bool alike = true;
  for (int i = 1; i < count; ++i) alike &= layer.SourceFeatures(i) == layer.SourceFeatures(0);
  std::vector<Tensor> sources;
  sources.reserve(count);
  for (int i = 0; i < count; ++i) sources.push_back(alike ? layer.SourceShare(i) : layer.Source(i));
  return sources;
}

Tensor Eltwise(LayerContext& layer) {
  const EltwiseProto& conf = layer.conf().eltwise_conf();
  if (layer.conf().type() == kAdd && conf.operation() != EltwiseProto::SUM) {
    throw BadInput("its `operation` contradicts its type; use kEltwise");
  }
  const std::vector<Tensor> sources = SourcesToJoin(layer);
  if (conf.coeff_size() > 0 && conf.coeff_size() != std::ssize(sources)) {
    throw BadInput("it has {}, but {} of `coeff`; give one for each",
                   Counted(std::ssize(sources), "source"), conf.coeff_size());
  }
  const Tensor& like = *std::ranges::max_element(sources, {}, [](const Tensor& x) {
    return std::tuple(x.value.rank(), x.channels_last, x.is_sequence);
  });
  const auto term = [&](int i) {
    return Aligned(sources[i], like) * (conf.coeff().empty() ? 1.0F : conf.coeff(i));
  };
  Tensor joined = like.With(term(0));
  for (int i = 1; i < std::ssize(sources); ++i) {
    const Value next = term(i);
    const auto fit = [](int64_t a, int64_t b) { return a == b || a == 1 || b == 1; };
    if (next.size(0) != joined.value.size(0) ||
        !std::ranges::equal(next.shape(), joined.value.shape(), fit)) {
      throw BadInput(
          "it cannot join samples of {} and {}: along each axis, the sizes must be equal "
          "or one of them 1",
          SampleShape(i == 1 ? sources[0] : joined), SampleShape(sources[i]));
    }
    joined.value = Combine(conf.operation(), joined.value, next);
  }
  return joined;
}

Tensor MatrixProduct(LayerContext& layer) {
  const MatMulProto& conf = layer.conf().matmul_conf();
  const Tensor a = ChannelsFirst(layer.Source(0));
  const Tensor b = ChannelsFirst(layer.Source(1));
  const Shape& left = a.value.shape();
  const Shape& right = b.value.shape();
  if (left.size() < 3 || right.size() != left.size() ||
      !std::equal(left.begin(), left.end() - 2, right.begin()) ||
      a.value.size(conf.transpose_a() ? -2 : -1) != b.value.size(conf.transpose_b() ? -1 : -2)) {
    throw BadInput(
        "it cannot multiply samples of {}{} by {}{}: their last two sizes must be MxK and KxP, and "
        "any before those equal",
        SampleShape(a), conf.transpose_a() ? ", transposed," : "", SampleShape(b),
        conf.transpose_b() ? ", transposed" : "");
  }
  return {MatMul(a.value, b.value, {conf.transpose_a(), conf.transpose_b()}) * conf.scale()};
}

const Registration<Layer> kJoiningLayers[] = {
    {{"kEltwise", "kAdd"},
     {.build = Eltwise,
      .split = Layer::kByFeature,
      .traits = Always({.flow = Flow::kElementwise})}},
    {{"kMatMul"}, {MatrixProduct}},
};

}  // namespace
}  // namespace lionet
