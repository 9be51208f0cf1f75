// y = exp(x) / its sum, over each of the `num_softmax_per_instance` equal parts of a flattened
// sample: [N, ...] -> [N, all else]. With an `axis`, it is along that one, and the shape stays.
#include "base/fail.h"
#include "lionet/layer.h"
#include "net/layout.h"

namespace lionet {
namespace {

Tensor SoftmaxOfParts(LayerContext& layer) {
  const SoftmaxProto& conf = layer.conf().softmax_conf();
  const int parts = conf.num_softmax_per_instance();
  if (conf.has_axis()) {
    if (parts > 1) throw BadInput("set `axis` or `num_softmax_per_instance`, not both");
    const Tensor x = layer.Source(0);
    return AlongAxis(x, SampleAxis(conf.axis(), x.value.rank(), "axis"), Softmax);
  }
  const Value x = Rows(layer.Source(0));
  if (x.size(1) % parts != 0) {
    throw BadInput("`num_softmax_per_instance: {}` must divide the {} values of a sample", parts,
                   x.size(1));
  }
  const Value rows = Reshape(x, {-1, x.size(1) / parts});
  return layer.FromRows(Reshape(Softmax(rows), x.shape()));
}

const Registration<Layer> kSoftmaxLayer(
    {"kSoftmax"},
    {.build = SoftmaxOfParts, .traits = Always({.meaning = Meaning::kClassProbabilities})});

}  // namespace
}  // namespace lionet
