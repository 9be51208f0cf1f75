#include "data/dataset.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <system_error>

#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/table/table.h"
#include "data/text/text.h"
#include "data/text/token_width.h"
#include "data/text/windows.h"
#include "job/excerpt.h"
#include "job/phases.h"

namespace lionet {
namespace {

// "lenet.conf:12: layer 'data'".
std::string Setting(const Job& job, const LayerProto& layer, const std::string& field) {
  const std::string where = IsTextInput(layer) ? job.Where(layer.char_rnn_conf(), field)
                                               : job.Where(layer.store_conf(), field);
  return fmt::format("{}: layer '{}'", where, layer.name());
}

// Settings that would do nothing under this backend.
void CheckSettingsApply(const Job& job, const LayerProto& layer, const std::string& backend) {
  const StoreProto& store = layer.store_conf();
  if (!store.label_path().empty() && (backend == "kvfile" || backend == "textfile" ||
                                      backend == "images" || backend == "cifar10")) {
    throw BadInput("{}: label_path is for the backends idx and npy; {} holds its own labels",
                   Setting(job, layer, "label_path"), backend);
  }
  if (backend == "textfile" || Registry<SchemaInferrer>::Find(backend) == nullptr) return;
  if (IsTable(store)) {
    throw BadInput("{}: columns and missing values are for CSV, and the backend is {}",
                   Setting(job, layer, "backend"), backend);
  }
  if (backend != "images" && (store.flip() || store.random_crop() || store.has_min_crop_area())) {
    throw BadInput(
        "{}: `flip` and the crops of store_conf are for a folder of images; follow this layer with "
        "a kImagePreprocess",
        Setting(job, layer, "backend"));
  }
}

int64_t RecordSize(const Job& job, const LayerProto& layer) {
  int64_t size = 1;
  for (const int32_t axis : layer.store_conf().shape()) {
    size *= axis;
    if (size > kMaxRecordValues) {
      throw BadInput("{}: the shape is past the limit of 2^26 values in a record",
                     Setting(job, layer, "shape"));
    }
  }
  return size;
}

std::unique_ptr<Dataset> Open(const Job& job, const LayerProto& layer, const std::string& field,
                              const std::string& path) {
  const auto resolve = [&](const std::string& further) {
    return FindFile(job, layer, further == layer.store_conf().label_path() ? "label_path" : "",
                    further);
  };
  const ReaderRequest request = {layer, FindFile(job, layer, field, path), RecordSize(job, layer),
                                 field == "path", resolve};
  const bool is_npy_statistic = !request.labelled && BackendByName(request.path) == "npy";
  const std::string backend = is_npy_statistic ? "npy" : CheckedBackend(job, layer);
  std::unique_ptr<Dataset> dataset = (*Registry<Reader>::Find(backend))(request);
  if (dataset->size() == 0) {
    throw BadInput("{}: {} holds no records", Setting(job, layer, field), request.path.string());
  }
  return dataset;
}

void CheckLabels(const Job& job, const LayerProto& layer, const Dataset& dataset, int64_t classes) {
  if (!dataset.has_labels()) {
    const std::string backend = BackendOf(job, layer);
    const char* advice = "Give each record a label.";
    if (backend == "idx" || backend == "npy") advice = "Set label_path in its store_conf.";
    if (backend == "images") advice = "Put the images in a folder for each class.";
    if (backend == "textfile") {
      advice = "Name their column as label_column, or put them first and set has_label: true.";
    }
    throw BadInput("{}: the net needs labels, and {} has none. {}", Setting(job, layer, "path"),
                   layer.store_conf().path(), advice);
  }
  if (const auto& names = layer.store_conf().facts().class_name(); names.size() > classes) {
    throw BadInput(
        "{}: there are {} classes ({}), but the net has room for {}; set the scores' "
        "`num_output` to {}",
        Setting(job, layer, "path"), names.size(), Excerpt(Join({names.begin(), names.end()})),
        classes, names.size());
  }
  for (int64_t index = 0; index < dataset.size() && !dataset.streams(); ++index) {
    CheckedLabel(dataset, index, classes);
  }
}

std::vector<float> FirstRecord(const Job& job, const LayerProto& layer, const Dataset& dataset) {
  std::vector<float> values(static_cast<size_t>(RecordSize(job, layer)));
  dataset.Read(0, values);
  return values;
}

std::string OwnVocabulary(const Job& job, const LayerProto& layer) {
  const CharRNNProto& conf = layer.char_rnn_conf();
  if (HoldsTokens(conf)) return "";
  if (conf.facts().has_vocabulary()) return conf.facts().vocabulary();
  return conf.vocab_path().empty()
             ? DistinctBytes(FindFile(job, layer, "path", conf.path()), conf.encoding())
             : ReadVocabulary(FindFile(job, layer, "vocab_path", conf.vocab_path()));
}

}  // namespace

void OfferShape(const ReaderRequest& request, const Shape& shape, StoreProto& store) {
  if (store.shape_size() > 0) return;
  double values = 1;
  for (const int64_t size : shape) values *= static_cast<double>(size);
  if (const bool fits = values >= 1 && values <= kMaxRecordValues; !fits) {
    throw BadInput("{}: a record of {} values is empty, or past the limit of 2^26",
                   request.path.string(), Excerpt(ToString(shape)));
  }
  for (const int64_t size : shape) store.add_shape(static_cast<int32_t>(size));
}

std::string BackendOf(const Job& job, const LayerProto& layer) {
  const StoreProto& store = layer.store_conf();
  if (!store.backend().empty()) return store.backend();
  std::string by_name = store.path().empty() ? "" : BackendByName(job.ResolveInput(store.path()));
  if (store.has_label_path()) return by_name == "npy" ? by_name : "idx";
  if (layer.type() == kRecordInput) return "kvfile";
  return layer.type() == kCSVInput || IsTable(store) ? "textfile" : by_name;
}

// A reader of the user's own may be called from one thread alone, and an image folder spreads each
// batch over threads itself. A new virtual function of Dataset would break plug-ins already built.
bool ReadsSideBySide(const Job& job, const LayerProto& layer) {
  const std::string backend = BackendOf(job, layer);
  return backend == "kvfile" || backend == "idx" || backend == "npy" || backend == "cifar10";
}

std::string CheckedBackend(const Job& job, const LayerProto& layer) {
  std::string backend = BackendOf(job, layer);
  const std::vector<std::string> names = Registry<Reader>::Names();
  if (backend.empty()) {
    throw BadInput("{} needs a backend in its store_conf, one of: {}",
                   Setting(job, layer, "backend"), Join(names));
  }
  if (Registry<Reader>::Find(backend) == nullptr) {
    throw BadInput("{}: there is no backend '{}'.{} The backends are {}; CSV is textfile.",
                   Setting(job, layer, "backend"), Excerpt(backend),
                   Suggestion(Excerpt(backend), names), Join(names));
  }
  CheckSettingsApply(job, layer, backend);
  return backend;
}

std::filesystem::path FindFile(const Job& job, const LayerProto& layer, const std::string& field,
                               const std::string& path) {
  if (path.empty()) {
    throw BadInput("{} has no data: set {} in its {}", Setting(job, layer, field), field,
                   IsTextInput(layer) ? "char_rnn_conf" : "store_conf");
  }
  std::filesystem::path found = job.ResolveInput(path);
  std::error_code error;
  if (std::filesystem::exists(found, error)) return found;
  std::string reason = error ? error.message() : "there is no such file";
  if (!error && found.is_relative()) reason += " in the working directory or beside the job file";
  throw BadInput("{}: cannot read {}: {}. Fetch the data, or correct the path.",
                 Setting(job, layer, field), path, reason);
}

RandomStream SplitStream(const Job& job, const SplitFactsProto& pinned) {
  return RandomStream(pinned.has_seed() ? pinned.seed() : job.proto().seed()).Fork("hold_out");
}

HoldOut SplitOf(const Job& job, const StoreProto& store, int64_t size) {
  const SplitFactsProto& pinned = store.facts().split();
  const RandomStream random = SplitStream(job, pinned);
  if (pinned.has_records() && pinned.held_index_size() > 0) {
    if (pinned.records() + pinned.held_index_size() != size) {
      throw BadInput("{}: the data has changed since the job began", store.path());
    }
    return {size, {pinned.held_index().begin(), pinned.held_index().end()}, random};
  }
  return {store.path(), size, store.hold_out(), random};
}

bool Shuffles(const LayerProto& layer, Phase phase) {
  if (IsTextInput(layer)) return phase == kTrain && layer.char_rnn_conf().shuffle();
  const StoreProto& store = layer.store_conf();
  return store.has_shuffle() ? store.shuffle() : phase == kTrain && store.facts().shuffles();
}

std::unique_ptr<Dataset> OpenDataset(const Job& job, const LayerProto& layer, int64_t classes,
                                     Phase phase) {
  std::unique_ptr<Dataset> dataset = Open(job, layer, "path", layer.store_conf().path());
  if (classes > 0) CheckLabels(job, layer, *dataset, classes);
  const StoreProto& store = layer.store_conf();
  if (store.hold_out() == 0) return dataset;
  const HoldOut split = SplitOf(job, store, dataset->size());
  return split.Part(std::move(dataset), phase != kTrain);
}

int32_t CheckedLabel(const Dataset& dataset, int64_t index, int64_t classes) {
  const int32_t label = dataset.Label(index);
  if (label >= 0 && label < classes) return label;
  throw BadInput(
      "{}: label {} is out of range: the net has {} classes, 0 to {}. Number the "
      "labels from 0, or give the net more outputs.",
      dataset.Where(index), label, classes, classes - 1);
}

std::unique_ptr<Dataset> OpenText(const Job& job, const LayerProto& layer, Phase phase,
                                  int64_t index_limit) {
  const CharRNNProto& conf = layer.char_rnn_conf();
  const ReaderRequest request = {
      .layer = layer,
      .path = FindFile(job, layer, "path", conf.path()),
      .record_size = int64_t{conf.unroll_len()} + 1,
      .labelled = false,
      .resolve = [&](const std::string& further) { return FindFile(job, layer, "", further); },
      .training = phase == kTrain,
      .vocabulary = conf.vocab_path().empty() ? Vocabulary(job) : OwnVocabulary(job, layer)};
  if (const std::string mistake = TokenWidthMistake(request); !mistake.empty()) {
    job.RefuseUnlessAllowed(kTokenWidth, mistake);
  }
  if (HoldsTokens(conf)) return OpenTokenWindows(request, index_limit);
  if (const int64_t size = std::ssize(request.vocabulary); index_limit > 0 && size > index_limit) {
    throw BadInput(
        "{}: the vocabulary has {} distinct bytes, but the net has room for {}; set `vocab_size`, "
        "and the scores' `num_output`, to {}",
        Setting(job, layer, "path"), size, index_limit, size);
  }
  return OpenTextWindows(request);
}

std::string Vocabulary(const Job& job) {
  for (const Phase phase : {kTrain, kVal, kTest}) {
    for (const LayerProto* layer : job.Layers(phase)) {
      if (IsTextInput(*layer)) return OwnVocabulary(job, *layer);
    }
  }
  return "";
}

void CheckIndices(const Dataset& dataset, int64_t index, std::span<const float> values,
                  int64_t limit) {
  for (const double value : values) {
    if (value >= 0 && value < limit && value == std::floor(value)) continue;
    throw BadInput("{}: the net reads {} as an index, so it must be a whole number from 0 to {}",
                   dataset.Where(index), value, limit - 1);
  }
}

uint64_t HashRecord(const Dataset& dataset, int64_t index, std::span<float> numbers,
                    size_t targets) {
  dataset.Read(index, numbers.first(numbers.size() - targets));
  if (targets > 0) dataset.ReadTargets(index, numbers.last(targets));
  const int32_t label = dataset.has_labels() ? dataset.Label(index) : 0;
  return XXH3_64bits_withSeed(numbers.data(), numbers.size_bytes(), static_cast<uint32_t>(label));
}

uint64_t Fingerprint(const Dataset& dataset, int64_t record_size, const LayerProto& layer) {
  const int64_t size = dataset.size();
  if (const uint64_t own = dataset.Fingerprint(); own != 0) return own + size;
  const StoreProto& store = layer.store_conf();
  int64_t samples = size;
  // Shuffled windows start at every token, and these just cover the text.
  if (IsTextInput(layer) && Shuffles(layer, kTrain)) {
    samples = std::min(size, size / (record_size - 1) + 2);
  }
  if (dataset.streams() ||
      (store.has_backend() && Registry<SchemaInferrer>::Find(store.backend()) == nullptr)) {
    samples = std::min(size, std::clamp<int64_t>((1 << 20) / record_size, 2, 1024));
  }
  const auto targets = static_cast<size_t>(store.target_column_size());
  std::vector<float> numbers(static_cast<size_t>(record_size) + targets);
  uint64_t hash = size;
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t index = samples == size ? i : i * (size - 1) / (samples - 1);
    const uint64_t record = HashRecord(dataset, index, numbers, targets);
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

}  // namespace lionet
