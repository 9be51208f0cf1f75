#include "data/text/next_token.h"

#include <algorithm>

#include "job/phases.h"

namespace lionet {

const LayerProto* NextTokenLoss(const Job& job, Phase phase) {
  const std::vector<const LayerProto*> layers = job.Layers(phase);
  const auto is_next_token = [&](const std::string& name) {
    const LayerProto& source = **std::ranges::find(layers, name, &LayerProto::name);
    return TraitsOf(source).role == Role::kLabels || IsTextInput(source);
  };
  const auto loss = std::find_if(layers.rbegin(), layers.rend(), [&](const LayerProto* layer) {
    return TraitsOf(*layer).meaning == Meaning::kClassScores && layer->srclayers_size() == 2 &&
           is_next_token(layer->srclayers(1));
  });
  const auto count = [&](bool (*is)(const LayerProto&)) {
    return std::ranges::count_if(layers, [&](const LayerProto* layer) { return is(*layer); });
  };
  return loss != layers.rend() && count(IsInput) == 1 && count(IsTextInput) == 1 ? *loss : nullptr;
}

}  // namespace lionet
