// The maximum or mean of each window: x [N, C, S...] -> y [N, C, O...], over 1 to 3 spatial axes.
// kMaxPool and kAvgPool are kCPooling with its `pool` chosen.
// SINGA's three spellings differ at the edges, and jobs were tuned with that:
//   kPooling    the mean counts padding; every tied maximum gets the gradient
//   kCPooling   the mean counts padding; the first maximum gets it
//   kCudnnPool  the mean leaves out padding; the first maximum gets it
#include <algorithm>
#include <functional>

#include "base/fail.h"
#include "lionet/layer.h"
#include "net/layers/window.h"

namespace lionet {
namespace {

Layer Pooling(PoolMode maximum, PoolMode average) {
  const auto build = [=](LayerContext& layer) {
    const PoolingProto& conf = layer.conf().pooling_conf();
    const Tensor source = layer.SourceShare(0);
    const Tensor x = ImagesFor(conf, source);
    const PoolMode mode = conf.pool() == PoolingProto::MAX ? maximum : average;
    if (maximum == average && conf.has_pool() &&
        (conf.pool() == PoolingProto::MAX) != (mode == PoolMode::kMax)) {
      throw BadInput("its `pool` contradicts its type; remove it");
    }
    if (conf.global()) return x.With(GlobalPool(x.value, mode));
    const Window window = WindowOf(conf, x, 1);
    CheckWindowFits(window, source, x, conf.round_up());
    if (!std::ranges::equal(window.pad, window.size, std::less())) {
      throw BadInput(
          "its `pad` of {} must be below its `kernel` of {}, or a window would hold only "
          "padding",
          ToString(window.pad), ToString(window.size));
    }
    return x.With(conf.round_up() ? PoolRoundingUp(x.value, window, mode)
                                  : Pool(x.value, window, mode));
  };
  const bool only_picks = average == PoolMode::kMax;
  return {.build = build,
          .split = Layer::kByFeature,
          .traits = Always({.flow = only_picks ? Flow::kResamples : Flow::kMixes})};
}

const Registration<Layer> kPoolingLayers[] = {
    {{"kPooling"}, Pooling(PoolMode::kMaxAllTies, PoolMode::kAverageWithPadding)},
    {{"kCPooling"}, Pooling(PoolMode::kMax, PoolMode::kAverageWithPadding)},
    {{"kCudnnPool"}, Pooling(PoolMode::kMax, PoolMode::kAverage)},
    {{"kMaxPool"}, Pooling(PoolMode::kMax, PoolMode::kMax)},
    {{"kAvgPool"}, Pooling(PoolMode::kAverageWithPadding, PoolMode::kAverageWithPadding)},
};

}  // namespace
}  // namespace lionet
