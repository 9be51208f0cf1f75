#include "job/lora.h"

#include <algorithm>

#include "base/fail.h"
#include "job/excerpt.h"
#include "job/phases.h"

namespace lionet {
namespace {

bool Names(const std::string& pattern, const LayerProto& layer) {
  return NameMatches(pattern, layer.name()) && TraitsOf(layer).takes_adapter;
}

}  // namespace

bool HasAdapter(const NetProto& net, const LayerProto& layer) {
  return std::ranges::any_of(net.lora().layer(),
                             [&](const std::string& pattern) { return Names(pattern, layer); });
}

float LoraScale(const LoraProto& conf) { return conf.has_alpha() ? conf.alpha() / conf.rank() : 2; }

void CheckLora(const Job& job) {
  const NetProto& net = job.proto().neuralnet();
  const LoraProto& lora = net.lora();
  if (net.has_lora() && lora.layer().empty()) {
    throw BadInput("{}: `lora` needs the names of inner products, as in layer: \"*.q_proj\"",
                   job.Where(lora));
  }
  for (int i = 0; i < lora.layer_size(); ++i) {
    const auto named = [&](const LayerProto& layer) { return Names(lora.layer(i), layer); };
    if (std::ranges::any_of(net.layer(), named)) continue;
    throw BadInput(
        "{}: `lora` names '{}', and the net has no such inner product; a * stands for any text, "
        "and `lionet check` lists the layers",
        job.Where(lora, "layer", i), Excerpt(lora.layer(i)));
  }
}

}  // namespace lionet
