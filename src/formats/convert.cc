#include "formats/convert.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/plugins.h"
#include "base/text.h"
#include "data/array/kvfile_entry.h"
#include "data/dataset.h"
#include "data/schema_inference.h"
#include "job/parse/text_format.h"
#include "job/phases.h"
#include "launch/console.h"
#include "lionet/record.pb.h"
#include "predict/output_file.h"
#include "store/file.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// A job whose one layer reads the file that the command line names.
Job JobForFile(const ConvertOptions& options) {
  for (const std::string& path : {options.input, options.labels.value_or(options.input)}) {
    if (!fs::exists(path)) throw BadInput("cannot read {}: there is no such file", path);
  }
  JobProto job;
  LayerProto& layer = *job.mutable_neuralnet()->add_layer();
  layer.set_name("input");
  layer.set_type(kInput);
  StoreProto& store = *layer.mutable_store_conf();
  google::protobuf::TextFormat::ParseInfoTree lines;
  ParseText({"--store", false}, options.store.value_or(""), store, lines);
  store.set_path(options.input);
  store.mutable_batchsize()->Resize(1, 1);
  if (options.labels) store.set_label_path(*options.labels);
  if (options.backend) store.set_backend(*options.backend);
  if (!store.has_backend()) {
    store.set_backend(ImpliedBackend(fs::weakly_canonical(fs::absolute(options.input)), store));
  }
  if (store.backend().empty()) {
    throw BadInput("{}: the name does not show its format; give --backend, one of: {}",
                   options.input, BackendNames());
  }
  CheckBackendName(options.input, store.backend());
  if (store.shape().empty() && !TraitsOf(store.backend()).infer) {
    throw BadInput("{}: give the shape of a record, as in --store 'shape: [1, 28, 28]'",
                   store.path());
  }
  JobSource source;
  source.path = "convert";
  source.text = job.ShortDebugString();
  return Job(source);
}

Job LoadInput(const ConvertOptions& options) {
  const bool names_job = options.phase || options.layer || options.input.ends_with(".conf");
  if (!names_job) return JobForFile(options);
  if (options.labels || options.backend || options.store) {
    throw BadInput("--labels, --backend and --store describe a data file; a job has its own");
  }
  return Job(ReadJobFile(options.input));
}

Phase ChoosePhase(const ConvertOptions& options) {
  const std::map<std::string, Phase> phases = {{"train", kTrain}, {"val", kVal}, {"test", kTest}};
  const auto phase = phases.find(options.phase.value_or("train"));
  if (phase == phases.end()) throw BadInput("--phase is one of train, val and test");
  return phase->second;
}

const LayerProto& ChooseLayer(const Job& job, const ConvertOptions& options) {
  const std::string phase = options.phase.value_or("train");
  std::vector<std::string> names;
  std::vector<const LayerProto*> chosen;
  for (const LayerProto* layer : job.Layers(ChoosePhase(options))) {
    if (TraitsOf(*layer).role != Role::kInput) continue;
    names.push_back(layer->name());
    if (options.layer.value_or(layer->name()) == layer->name()) chosen.push_back(layer);
  }
  if (chosen.size() == 1) return *chosen[0];
  if (names.empty()) {
    throw BadInput("{}: the {} phase has no input with a store_conf", options.input, phase);
  }
  throw BadInput("{}: give --layer with an input of the {} phase: {}", options.input, phase,
                 Join(names));
}

void CheckOutputs(const Job& job, const StoreProto& store, const ConvertOptions& options) {
  std::set<fs::path> taken;
  for (const auto& output : {options.output, options.mean, options.deviation}) {
    if (!output) continue;
    CheckOutputFile(*output, job, {.plugins = options.plugins});
    if (!taken.insert(fs::weakly_canonical(fs::absolute(*output))).second) {
      throw BadInput("{} is named twice; each output needs a file of its own", *output);
    }
  }
  if (options.output && (HasMasks(store) || store.multi_label() || HasSampleWeights(store))) {
    throw BadInput("{}: a kvfile has no room for masks, several labels or weights", store.path());
  }
  if (options.output && TargetSize(store) > 0) {
    throw BadInput(
        "{}: a kvfile has no room for the numbers of `target_column` or `target_size`. Train on "
        "the file itself, or name such columns as `ignore_column`.",
        store.path());
  }
}

void WriteRecords(const Dataset& dataset, const StoreProto& store, const File& file) {
  constexpr size_t kWriteBytes = size_t{1} << 20;
  const auto is_byte = [](float x) { return x >= 0 && x <= 255 && x == static_cast<uint8_t>(x); };
  std::vector<float> values(static_cast<size_t>(ElementCount(RecordShape(store))));
  std::string pending;
  for (int64_t index = 0; index < dataset.size(); ++index) {
    dataset.Read(index, values);
    RecordProto record;
    *record.mutable_shape() = store.shape();
    if (dataset.has_labels()) record.set_label(dataset.Label(index));
    if (std::ranges::all_of(values, is_byte)) {
      record.mutable_pixel()->resize(values.size());
      std::ranges::transform(values, record.mutable_pixel()->begin(),
                             [](float x) { return static_cast<char>(static_cast<uint8_t>(x)); });
    } else {
      record.mutable_data()->Add(values.begin(), values.end());
    }
    pending += KvfileEntry(fmt::format("{:08}", index), record.SerializeAsString());
    if (pending.size() >= kWriteBytes) {
      file.Write(pending);
      pending.clear();
    }
  }
  file.Write(pending);
}

// Sums are taken about the first record, so that a large offset costs no precision and an element
// that never varies has a variance of exactly 0.
void WriteStatistics(const Dataset& dataset, const StoreProto& store,
                     const ConvertOptions& options) {
  const auto size = static_cast<size_t>(ElementCount(RecordShape(store)));
  std::vector<float> first(size);
  std::vector<float> values(size);
  std::vector<double> sums(size);
  std::vector<double> squares(size);
  dataset.Read(0, first);
  for (int64_t index = 1; index < dataset.size(); ++index) {
    dataset.Read(index, values);
    for (size_t i = 0; i < size; ++i) {
      const double offset = double{values[i]} - first[i];
      sums[i] += offset;
      squares[i] += offset * offset;
    }
  }
  RecordProto mean;
  RecordProto deviation;
  for (size_t i = 0; i < size; ++i) {
    const double offset = sums[i] / dataset.size();
    const auto spread =
        static_cast<float>(std::sqrt(squares[i] / dataset.size() - offset * offset));
    mean.add_data(static_cast<float>(first[i] + offset));
    deviation.add_data(spread > 0 ? spread : 1);
  }
  const auto write = [&](const std::string& path, const std::string& key, RecordProto& record) {
    *record.mutable_shape() = store.shape();
    ReplaceFile(path, {KvfileEntry(key, record.SerializeAsString())});
    fmt::print("{}: the {} of {}\n", path, key, Counted(dataset.size(), "record"));
  };
  if (options.mean) write(*options.mean, "mean", mean);
  if (options.deviation) write(*options.deviation, "std", deviation);
}

}  // namespace

void Convert(const ConvertOptions& options) {
  if (!options.output && !options.mean && !options.deviation) {
    throw BadInput("say what to write: --output, --mean or --std");
  }
  for (const std::string& plugin : options.plugins) LoadPlugin(plugin);
  const Phase phase = ChoosePhase(options);
  const Job job = WithSchemas(LoadInput(options), {.phases = {phase}, .print = PrintLine});
  const LayerProto& layer = ChooseLayer(job, options);
  const StoreProto& store = layer.store_conf();
  CheckOutputs(job, store, options);
  const std::unique_ptr<Dataset> dataset = OpenDataset(job, layer, 0, phase);
  if (options.output) {
    ReplaceFileBy(*options.output, [&](const File& file) { WriteRecords(*dataset, store, file); });
    fmt::print("{}: {} of shape {}, {} labels\n", *options.output,
               Counted(dataset->size(), "record"), ToString(RecordShape(store)),
               dataset->has_labels() ? "with" : "without");
  }
  if (options.mean || options.deviation) WriteStatistics(*dataset, store, options);
}

}  // namespace lionet
