// Writes each flattened sample to `store_conf.path`, after its label if the source has labels, and
// passes it on. kCSVOutput writes lines of text, and kRecordOutput a kvfile of records.
#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

Layer Output(const std::string& backend) {
  const auto build = [backend](LayerContext& layer) {
    const StoreProto& store = layer.conf().store_conf();
    if (store.path().empty()) throw BadInput("it needs a `path` in its `store_conf`");
    if (store.has_backend() && store.backend() != backend) {
      throw BadInput("it writes the backend '{}', and not '{}'", backend, store.backend());
    }
    const Tensor x = layer.Source(0);
    constexpr int64_t kLabelsExactAsFloats = 1 << 24;
    layer.WriteRows(Flatten(x).value, layer.HasLabels(0) && !x.is_sequence
                                          ? std::optional(layer.Labels(0, kLabelsExactAsFloats))
                                          : std::nullopt);
    return x;
  };
  return {.build = build, .traits = Always({.role = Role::kOutput})};
}

const Registration<Layer> kOutputLayers[] = {
    {{"kCSVOutput"}, Output("textfile")},
    {{"kRecordOutput"}, Output("kvfile")},
};

}  // namespace
}  // namespace lionet
