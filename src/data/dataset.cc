#include "data/dataset.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/dataset_view.h"
#include "data/split.h"
#include "data/table/csv_rows.h"
#include "data/text/data_files.h"
#include "data/text/text_column.h"
#include "job/excerpt.h"
#include "job/phases.h"

namespace lionet {
namespace {

class IgnoringLabel final : public DatasetView {
 public:
  IgnoringLabel(std::unique_ptr<Dataset> whole, int32_t ignored)
      : DatasetView(std::move(whole)), ignored_(ignored) {}

  void ReadRecord(int64_t index, std::optional<RandomStream> random,
                  const RecordBuffer& record) const override {
    DatasetView::ReadRecord(index, random, record);
    std::ranges::replace(record.Integers(kLabelField), ignored_, kIgnoredLabel);
  }

 private:
  int32_t ignored_;
};

// Masks, and a table whose classes are named by numbers, find `ignore_label` among the file's own.
bool IgnoresByItself(const StoreProto& store) {
  const auto is_number = [](const std::string& name) { return ParseNumber(name).has_value(); };
  return HasMasks(store) ||
         (store.has_label_column() && std::ranges::all_of(store.facts().class_name(), is_number));
}

// `field` is "path", or names a mean or std file.
std::unique_ptr<Dataset> Open(const Job& job, const LayerProto& layer, const std::string& field,
                              const std::string& path, Phase phase = kTrain,
                              int64_t index_limit = 0) {
  const auto resolve = [&](const std::string& further) {
    return FindFile(job, layer, further == layer.store_conf().label_path() ? "label_path" : "",
                    further);
  };
  const ReaderRequest request = {.layer = layer,
                                 .path = IsTextInput(layer) ? DataFiles(job, layer).front()
                                                            : FindFile(job, layer, field, path),
                                 .record_size = RecordSize(job, layer),
                                 .labelled = field == "path",
                                 .resolve = resolve,
                                 .training = phase == kTrain,
                                 .index_limit = index_limit,
                                 .job = &job,
                                 .testing = phase == kTest};
  std::string backend = ImpliedBackend(request.path);
  if (request.labelled || !TraitsOf(backend).any_statistics) backend = CheckedBackend(job, layer);
  std::unique_ptr<Dataset> dataset = (*Registry<Reader>::Find(backend))(request);
  if (dataset->size() > 0) return dataset;
  throw BadInput("{}: {} holds no records", SettingPlace(job, layer, field), request.path.string());
}

void CheckHasClasses(const Job& job, const LayerProto& layer, const Dataset& dataset,
                     int64_t classes) {
  if (dataset.FindField(kLabelField) == nullptr) {
    throw BadInput("{}: the net needs labels, and {} has none. {}",
                   SettingPlace(job, layer, "path"), layer.store_conf().path(),
                   TraitsOf(job, layer).label_advice);
  }
  if (const auto& names = layer.store_conf().facts().class_name(); names.size() > classes) {
    throw BadInput(
        "{}: there are {} classes ({}), but the net has room for {}; set the scores' "
        "`num_output` to {}",
        SettingPlace(job, layer, "path"), names.size(), Excerpt(Join({names.begin(), names.end()})),
        classes, names.size());
  }
}

// Reads only the fields that have a limit.
void CheckAll(const Dataset& dataset, int64_t classes, int64_t index_limit, bool ignores_labels) {
  if (dataset.streams() || classes + index_limit == 0) return;
  RecordBuffer record;
  for (const RecordField& field : dataset.fields()) {
    if ((field.name == kLabelField ? classes : index_limit) > 0) record.Want(field);
  }
  for (int64_t index = 0; index < dataset.size(); ++index) {
    dataset.ReadRecord(index, std::nullopt, record);
    CheckRecord(dataset, index, record, classes, index_limit, ignores_labels);
  }
}

void CheckIndex(const Dataset& dataset, int64_t index, double number, int64_t limit) {
  if (number >= 0 && number < static_cast<double>(limit) && number == std::floor(number)) return;
  throw BadInput("{}: the net reads {} as an index, so it must be a whole number from 0 to {}",
                 dataset.Where(index), number, limit - 1);
}

std::vector<float> FirstRecord(const Job& job, const LayerProto& layer, const Dataset& dataset) {
  std::vector<float> values(static_cast<size_t>(RecordSize(job, layer)));
  dataset.Read(0, values);
  return values;
}

}  // namespace

std::unique_ptr<Dataset> OpenDataset(const Job& job, const LayerProto& layer, int64_t classes,
                                     Phase phase, int64_t index_limit) {
  std::unique_ptr<Dataset> dataset =
      Open(job, layer, "path", layer.store_conf().path(), phase, index_limit);
  const StoreProto& store = layer.store_conf();
  if (store.has_ignore_label() && !IgnoresByItself(store)) {
    dataset = std::make_unique<IgnoringLabel>(std::move(dataset), store.ignore_label());
  }
  if (TraitsOf(job, layer).text) return dataset;
  if (classes > 0) CheckHasClasses(job, layer, *dataset, classes);
  // A mask holds only the classes that the facts name.
  CheckAll(*dataset, HasMasks(store) ? 0 : classes, index_limit, IgnoresLabels(store));
  if (store.has_padding_index() && !IsTable(store))
    UnpaddedLengths(*dataset, store.padding_index());
  if (store.hold_out() == 0) return dataset;
  StoreProto drawn;
  const SplitFactsProto& pinned = store.facts().split();
  const bool draws = !pinned.has_parts() && (!pinned.has_seed() || KeepsApart(SplitKind(store)));
  if (draws) {
    drawn = store;
    DrawSplit(job, layer, *dataset, *drawn.mutable_facts()->mutable_split());
  }
  const HoldOut split = SplitOf(job, draws ? drawn : store, dataset->size());
  return split.Subset(std::move(dataset), phase);
}

void CheckRecord(const Dataset& dataset, int64_t index, const RecordBuffer& record, int64_t classes,
                 int64_t index_limit, bool ignores_labels) {
  for (const int32_t label : record.Integers(kLabelField)) {
    if (classes == 0 || (label >= 0 && label < classes)) continue;
    if (label == kIgnoredLabel && ignores_labels) continue;
    throw BadInput(
        "{}: label {} is out of range: the net has {} classes, 0 to {}. Number the "
        "labels from 0, or give the net more outputs. If it marks no class, set `ignore_label`.",
        dataset.Where(index), label, classes, classes - 1);
  }
  if (index_limit == 0) return;
  CheckIndices(dataset, index, record.Floats(kValuesField), index_limit);
  for (const int32_t id : record.Integers(kIdsField)) CheckIndex(dataset, index, id, index_limit);
}

void CheckIndices(const Dataset& dataset, int64_t index, std::span<const float> values,
                  int64_t limit) {
  for (const float value : values) CheckIndex(dataset, index, value, limit);
}

// Checkpoints hold these hashes, so their form is fixed: the last label is the seed, and the other
// fields are floats, end to end.
uint64_t HashRecord(const Dataset& dataset, int64_t index) {
  int64_t count = 0;
  for (const RecordField& field : dataset.fields())
    count += field.name == kLabelField ? 0 : field.size;
  thread_local std::vector<float> numbers;
  numbers.resize(static_cast<size_t>(count));
  RecordBuffer record;
  const RecordField* labels = dataset.FindField(kLabelField);
  if (labels != nullptr) record.Want(*labels);
  float* place = numbers.data();
  for (const RecordField& field : dataset.fields()) {
    if (field.name != kLabelField) record.Want(field, std::exchange(place, place + field.size));
  }
  dataset.ReadRecord(index, std::nullopt, record);
  for (const RecordField& field : dataset.fields()) {
    const std::span whole = record.Integers(field.name);
    if (field.name != kLabelField)
      ConvertNumbers<int32_t, float>(whole.data(), whole.size(), whole.data());
  }
  const int32_t label = labels != nullptr ? record.Integers(kLabelField).back() : 0;
  return XXH3_64bits_withSeed(numbers.data(), count * sizeof(float), static_cast<uint32_t>(label));
}

uint64_t Fingerprint(const Job& job, const LayerProto& layer, const Dataset& dataset) {
  const int64_t size = dataset.size();
  if (const uint64_t own = dataset.Fingerprint(); own != 0) return own + size;
  // Of records that overlap, these just cover the data.
  int64_t samples = std::min(size, size / dataset.overlap() + 2);
  if (dataset.streams() || !TraitsOf(job, layer).quick) {
    samples = std::min(size, std::clamp<int64_t>((1 << 20) / RecordSize(job, layer), 2, 1024));
  }
  uint64_t hash = size;
  for (int64_t i = 0; i < samples; ++i) {
    const uint64_t record =
        HashRecord(dataset, samples == size ? i : i * (size - 1) / (samples - 1));
    hash = XXH3_64bits_withSeed(&record, sizeof record, hash);
  }
  return hash;
}

std::vector<float> ReadMeanFile(const Job& job, const LayerProto& layer) {
  return FirstRecord(job, layer, *Open(job, layer, "mean_file", layer.store_conf().mean_file()));
}

std::vector<float> ReadStdFile(const Job& job, const LayerProto& layer) {
  const auto dataset = Open(job, layer, "std_file", layer.store_conf().std_file());
  std::vector<float> values = FirstRecord(job, layer, *dataset);
  if (const auto zero = std::ranges::find(values, 0.0F); zero != values.end()) {
    throw BadInput(
        "{}: value {} is 0, and the input is divided by it. Write 1 for an element that "
        "never varies.",
        dataset->Where(0), zero - values.begin() + 1);
  }
  return values;
}

bool IsSamePath(const Job& job, const std::string& one, const std::string& other) {
  if (one.empty() || other.empty()) return false;
  std::error_code absent;
  return one == other ||
         std::filesystem::equivalent(job.ResolveInput(one), job.ResolveInput(other), absent);
}

}  // namespace lionet
