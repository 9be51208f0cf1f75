#include "job/losses.h"

#include <algorithm>

#include "job/phases.h"

namespace lionet {

std::vector<const LayerProto*> LabelReaders(const JobProto& job, const LayerProto& input) {
  std::vector<const LayerProto*> readers;
  for (const LayerProto& layer : job.neuralnet().layer()) {
    if (ReadsLabels(layer) && layer.srclayers_size() == 2 && layer.srclayers(1) == input.name()) {
      readers.push_back(&layer);
    }
  }
  return readers;
}

bool FitsNumbers(const JobProto& job, const LayerProto& layer) {
  if (layer.srclayers_size() != 2) return false;
  const LayerTraits traits = TraitsOf(layer);
  if (traits.role != Role::kLoss && !traits.has_objective) return false;
  if (traits.meaning != Meaning::kFeatures) return traits.meaning == Meaning::kTargets;
  const auto reads_it = [&](const LayerProto& other) {
    return std::ranges::count(other.srclayers(), layer.name()) > 0;
  };
  const auto has_only_numbers = [&](const LayerProto& input) {
    const StoreProto& store = input.store_conf();
    return input.name() == layer.srclayers(1) && IsStoreInput(input) && TargetSize(store) > 0 &&
           !store.has_label_column();
  };
  const auto& layers = job.neuralnet().layer();
  return (traits.role == Role::kLoss || std::ranges::none_of(layers, reads_it)) &&
         std::ranges::any_of(layers, has_only_numbers);
}

bool BalancesClasses(const LayerProto& layer) {
  return layer.softmaxloss_conf().balance_classes() || layer.sigmoidloss_conf().balance_classes();
}

bool MixesRecords(const LayerProto& input) {
  const AugmentProto& conf = input.augment_conf();
  return (conf.mixup() > 0 || conf.cutmix() > 0) && conf.mix_ratio() > 0;
}

}  // namespace lionet
