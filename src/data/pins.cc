#include "data/pins.h"

#include <xxhash.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "base/fail.h"
#include "data/class_counts.h"
#include "data/dataset.h"
#include "data/pinned_split.h"
#include "data/text/windows.h"
#include "job/findings.h"
#include "job/phases.h"

namespace lionet {
namespace {

// SINGA's own layers, on the formats that SINGA read, keep its order and so its results.
bool ShufflesByDefault(const Job& job, const LayerProto& input) {
  const StoreProto& store = input.store_conf();
  return !store.singa_order() || IsTable(store) ||
         (IsTextInput(input) ? HoldsTokens(store) : TraitsOf(job, input).shuffles);
}

// For an input without `shuffle`. The inputs of a phase take one order, and so stay paired.
void PinOrder(const Job& job, const LayerProto& input, const LayerProto* trained,
              LayerProto& patch) {
  if (input.store_conf().has_shuffle()) return;
  std::vector<const LayerProto*> deciding = {trained};
  if (trained == nullptr) {
    deciding = job.Layers(FirstPhase(input));
    std::erase_if(deciding, [&](const LayerProto* layer) {
      return TraitsOf(*layer).role != TraitsOf(input).role;
    });
  }
  for (const LayerProto* other : deciding) {
    if (!other->store_conf().has_shuffle()) continue;
    return patch.mutable_store_conf()->set_shuffle(other->store_conf().shuffle());
  }
  const auto by_default = [&](const LayerProto* other) {
    return trained != nullptr ? other->store_conf().facts().shuffles()
                              : ShufflesByDefault(job, *other);
  };
  if (InPhase(input, kTrain) && std::ranges::any_of(deciding, by_default)) {
    patch.mutable_store_conf()->mutable_facts()->set_shuffles(true);
  }
}

void PinStatistics(const Job& job, const LayerProto& input, const JobProto* trained,
                   LayerProto& patch) {
  const StoreProto& store = input.store_conf();
  // A file that is not there is named by whatever needs it.
  const auto is_there = [&](const std::string& path) {
    std::error_code absent;
    return path.empty() || std::filesystem::is_regular_file(job.ResolveInput(path), absent);
  };
  if (!is_there(store.mean_file()) || !is_there(store.std_file()) || store.shape().empty()) return;
  std::vector<float> numbers;
  if (!store.mean_file().empty()) numbers = ReadMeanFile(job, input);
  if (!store.std_file().empty()) {
    std::ranges::copy(ReadStdFile(job, input), std::back_inserter(numbers));
  }
  if (numbers.empty()) return;
  const uint64_t hash = XXH3_64bits(numbers.data(), numbers.size() * sizeof(float));
  patch.mutable_store_conf()->mutable_facts()->set_statistics_hash(hash);
  if (trained == nullptr) return;
  bool recorded = false;
  for (const LayerProto& earlier : trained->neuralnet().layer()) {
    if (!earlier.store_conf().facts().has_statistics_hash()) continue;
    if (earlier.store_conf().facts().statistics_hash() == hash) return;
    recorded |= earlier.name() == input.name();
  }
  if (!recorded) return;
  const char* field = store.mean_file().empty() ? "std_file" : "mean_file";
  throw BadInput(
      "{}: layer '{}': the numbers of its `mean_file` or `std_file` differ from those that the "
      "model was trained with. Give it those files again, or train again",
      job.Where(store, field), input.name());
}

// Attention keeps the way in which it was trained to find the padding.
void PinPadding(const Job& job, const JobProto& trained, JobProto& patch) {
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    const AttentionProto& conf = layer.attention_conf();
    if (!conf.has_padding_index() || conf.has_padding_at_end()) continue;
    const LayerProto* earlier = Namesake(trained, layer, FirstPhase(layer));
    if (earlier == nullptr || !earlier->attention_conf().padding_at_end()) continue;
    LayerProto& change = *patch.mutable_neuralnet()->add_layer() = Selector(layer);
    change.mutable_attention_conf()->set_padding_at_end(true);
  }
}

}  // namespace

Job Pinned(const Job& job, const PinPlan& plan) {
  const std::map<const LayerProto*, SplitFactsProto> splits = PinSplits(job, plan);
  JobProto patch;
  for (const LayerProto& input : job.proto().neuralnet().layer()) {
    if (!IsStoreInput(input)) continue;
    LayerProto change = Selector(input);
    const LayerProto* trained =
        plan.trained != nullptr ? Namesake(*plan.trained, input, FirstPhase(input)) : nullptr;
    PinOrder(job, input, trained, change);
    if (trained != nullptr && trained->store_conf().facts().has_vocabulary()) {
      change.mutable_store_conf()->mutable_facts()->set_vocabulary(
          trained->store_conf().facts().vocabulary());
    }
    PinStatistics(job, input, plan.trained, change);
    if (const auto split = splits.find(&input); split != splits.end()) {
      *change.mutable_store_conf()->mutable_facts()->mutable_split() = split->second;
    }
    if (change.has_store_conf()) *patch.mutable_neuralnet()->add_layer() = change;
  }
  if (plan.trained != nullptr) PinPadding(job, *plan.trained, patch);
  return WithClassCounts(WithFindings(job, patch), plan.trained,
                         std::ranges::count(plan.phases, kTrain) > 0);
}

void ClearPins(DataFactsProto& facts) {
  facts.clear_shuffles();
  facts.clear_statistics_hash();
  facts.clear_split();
  facts.clear_class_count();
  facts.clear_counted();
}

}  // namespace lionet
