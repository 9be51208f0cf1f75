#include "data/class_counts.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "data/dataset.h"
#include "data/parallel.h"
#include "data/schema_inference.h"
#include "job/findings.h"
#include "job/losses.h"
#include "job/phases.h"

namespace lionet {
namespace {

bool IsBalanced(const Job& job, const LayerProto& input) {
  return IsStoreInput(input) &&
         std::ranges::any_of(LabelReaders(job.proto(), input),
                             [](const LayerProto* loss) { return BalancesClasses(*loss); });
}

// Targets are yes or no for each class, and count from a half up. A label that is out of range is
// named by whatever trains on it.
DataFactsProto Count(const Job& job, const LayerProto& input) {
  const StoreProto& store = input.store_conf();
  const std::unique_ptr<Dataset> records = OpenDataset(job, input, 0);
  const bool by_targets =
      store.multi_label() || (TargetSize(store) > 0 && !store.has_label_column());
  const RecordField* field = records->FindField(by_targets ? kTargetsField : kLabelField);
  if (field == nullptr) return {};
  std::vector<int64_t> counts(by_targets ? field->size : store.facts().class_name_size());
  int64_t counted = 0;
  std::mutex mutex;
  ForEachInParallel(records->size(), HasMasks(store) ? records->threads() : 1, [&](int64_t index) {
    RecordBuffer record;
    record.Want(*field);
    records->ReadRecord(index, std::nullopt, record);
    const std::lock_guard lock(mutex);
    const std::span targets = record.Floats(kTargetsField);
    for (size_t i = 0; i < targets.size(); ++i) counts[i] += targets[i] >= 0.5F ? 1 : 0;
    counted += by_targets ? 1 : 0;
    for (const int32_t label : record.Integers(kLabelField)) {
      if (label < 0 || static_cast<size_t>(label) >= kMaxClasses) continue;
      if (label >= std::ssize(counts)) counts.resize(label + 1);
      ++counts[label];
      ++counted;
    }
  });
  DataFactsProto facts;
  facts.mutable_class_count()->Assign(counts.begin(), counts.end());
  facts.set_counted(counted);
  return facts;
}

}  // namespace

Job WithClassCounts(Job job, const JobProto* trained, bool reads_training) {
  std::map<const LayerProto*, DataFactsProto> known;  // By training input.
  JobProto patch;
  for (const LayerProto& input : job.proto().neuralnet().layer()) {
    if (!IsBalanced(job, input)) continue;
    const LayerProto* earlier = trained != nullptr ? TrainingInput(*trained, input) : nullptr;
    const LayerProto* own = TrainingInput(job.proto(), input);
    const DataFactsProto* facts = nullptr;
    if (earlier != nullptr && earlier->store_conf().facts().has_counted()) {
      facts = &earlier->store_conf().facts();
    } else if (own != nullptr && reads_training) {
      if (!known.contains(own)) known[own] = Count(job, *own);
      facts = &known[own];
    }
    if (facts == nullptr || !facts->has_counted()) continue;
    LayerProto& change = *patch.mutable_neuralnet()->add_layer() = Selector(input);
    DataFactsProto& added = *change.mutable_store_conf()->mutable_facts();
    *added.mutable_class_count() = facts->class_count();
    added.set_counted(facts->counted());
  }
  return patch.has_neuralnet() ? WithFindings(job, patch) : std::move(job);
}

}  // namespace lionet
