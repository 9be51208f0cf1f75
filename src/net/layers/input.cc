// Records [N, shape...] from any reader, with y = (x - mean) / std. A file wins over a number.
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor Input(LayerContext& layer) {
  const StoreProto& conf = layer.conf().store_conf();
  const Shape shape(conf.shape().begin(), conf.shape().end());
  Value x = layer.Records(shape);
  if (conf.has_mean_file()) {
    x = x - layer.RecordStatistic("mean_file", shape);
  } else if (conf.has_mean_value()) {
    x = x - conf.mean_value();
  }
  if (conf.has_std_file()) {
    x = x / layer.RecordStatistic("std_file", shape);
  } else if (conf.has_std_value()) {
    x = x / conf.std_value();
  }
  return {x};
}

const Registration<Layer> kInputLayer({"kInput", "kRecordInput", "kCSVInput"}, {Input});

}  // namespace
}  // namespace lionet
