// The maximum or mean of each window: x [N, C, H, W] -> y [N, C, OH, OW], with sizes rounded down.
// SINGA's three spellings differ at the edges, and jobs were tuned with that:
//   kPooling    the mean counts padding; every tied maximum gets the gradient
//   kCPooling   the mean counts padding; the first maximum gets it
//   kCudnnPool  the mean leaves out padding; the first maximum gets it
#include "lionet/layer.h"
#include "net/layers/window.h"

namespace lionet {
namespace {

Layer Pooling(PoolMode maximum, PoolMode average) {
  return {[=](LayerContext& layer) {
            const PoolingProto& conf = layer.conf().pooling_conf();
            const Tensor x = AsImage(layer.SourceShare(0));
            const PoolMode mode = conf.pool() == PoolingProto::MAX ? maximum : average;
            return x.With(Pool(x.value, WindowOf(conf, 1), mode));
          },
          Layer::kByFeature};
}

const Registration<Layer> kPoolingLayers[] = {
    {{"kPooling"}, Pooling(PoolMode::kMaxAllTies, PoolMode::kAverageWithPadding)},
    {{"kCPooling"}, Pooling(PoolMode::kMax, PoolMode::kAverageWithPadding)},
    {{"kCudnnPool"}, Pooling(PoolMode::kMax, PoolMode::kAverage)},
};

}  // namespace
}  // namespace lionet
