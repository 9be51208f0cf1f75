// lionet convert
#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <utility>

#include "base/fail.h"
#include "base/plugins.h"
#include "base/text.h"
#include "cli/command.h"
#include "data/dataset.h"
#include "data/file_kind.h"
#include "data/kvfile_entry.h"
#include "data/survey.h"
#include "data/table.h"
#include "job/phases.h"
#include "job/text_format.h"
#include "launch/console.h"
#include "lionet/record.pb.h"
#include "store/file.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

struct Request {
  std::string input;
  std::optional<std::string> output;
  std::optional<std::string> mean;
  std::optional<std::string> deviation;
  std::optional<std::string> phase;
  std::optional<std::string> layer;
  std::optional<std::string> labels;
  std::optional<std::string> backend;
  std::optional<std::string> store;
  std::vector<std::string> plugins;

  bool names_job() const { return phase || layer || input.ends_with(".conf"); }
};

std::string GuessBackend(const Request& request, const StoreProto& store) {
  std::string backend = BackendByName(fs::weakly_canonical(fs::absolute(request.input)));
  if (request.labels && backend != "npy") return "idx";
  if (IsTable(store)) return "textfile";
  if (!backend.empty()) return backend;
  throw BadInput("{}: the name does not show its format; give --backend, one of: {}", request.input,
                 Join(Registry<Reader>::Names()));
}

// A job whose one layer reads the file that the command line names.
Job JobForFile(const Request& request) {
  for (const std::string& path : {request.input, request.labels.value_or(request.input)}) {
    if (!fs::exists(path)) throw BadInput("cannot read {}: there is no such file", path);
  }
  JobProto job;
  LayerProto& layer = *job.mutable_neuralnet()->add_layer();
  layer.set_name("input");
  layer.set_type(kInput);
  StoreProto& store = *layer.mutable_store_conf();
  google::protobuf::TextFormat::ParseInfoTree lines;
  ParseText({"--store", false}, request.store.value_or(""), store, lines);
  store.set_path(request.input);
  store.mutable_batchsize()->Resize(1, 1);
  if (request.labels) store.set_label_path(*request.labels);
  if (request.backend) store.set_backend(*request.backend);
  if (!store.has_backend()) store.set_backend(GuessBackend(request, store));
  if (Registry<Reader>::Find(store.backend()) == nullptr) {
    throw BadInput("there is no backend '{}'. The backends are {}; CSV is textfile.",
                   store.backend(), Join(Registry<Reader>::Names()));
  }
  if (store.shape().empty() && Registry<Surveyor>::Find(store.backend()) == nullptr) {
    throw BadInput("{}: give the shape of a record, as in --store 'shape: [1, 28, 28]'",
                   store.path());
  }
  JobSource source;
  source.path = "convert";
  source.text = job.ShortDebugString();
  return Job(source);
}

Job LoadInput(const Request& request) {
  if (!request.names_job()) return JobForFile(request);
  if (request.labels || request.backend || request.store) {
    throw BadInput("--labels, --backend and --store describe a data file; a job has its own");
  }
  return Job(ReadJobFile(request.input));
}

Phase ChoosePhase(const Request& request) {
  const std::map<std::string, Phase> phases = {{"train", kTrain}, {"val", kVal}, {"test", kTest}};
  const auto phase = phases.find(request.phase.value_or("train"));
  if (phase == phases.end()) throw BadInput("--phase is one of train, val and test");
  return phase->second;
}

const LayerProto& ChooseLayer(const Job& job, const Request& request) {
  const std::string phase = request.phase.value_or("train");
  std::vector<std::string> names;
  std::vector<const LayerProto*> chosen;
  for (const LayerProto* layer : job.Layers(ChoosePhase(request))) {
    if (!IsStoreInput(*layer)) continue;
    names.push_back(layer->name());
    if (request.layer.value_or(layer->name()) == layer->name()) chosen.push_back(layer);
  }
  if (chosen.size() == 1) return *chosen[0];
  if (names.empty()) {
    throw BadInput("{}: the {} phase has no input with a store_conf", request.input, phase);
  }
  throw BadInput("{}: give --layer with an input of the {} phase: {}", request.input, phase,
                 Join(names));
}

// No file that is read or written may be replaced, nor anything that is not a plain file.
void CheckTargets(const Job& job, const StoreProto& store, const Request& request) {
  const auto resolved = [](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(path));
  };
  std::vector<fs::path> taken = {resolved(request.input), resolved(job.ResolveInput(store.path()))};
  if (store.has_label_path()) taken.push_back(resolved(job.ResolveInput(store.label_path())));
  for (const auto& target : {request.output, request.mean, request.deviation}) {
    if (!target) continue;
    if (target->empty() || (fs::exists(*target) && !fs::is_regular_file(*target))) {
      throw BadInput("cannot write '{}': name a plain file", *target);
    }
    const fs::path path = resolved(*target);
    if (!fs::is_directory(path.parent_path())) {
      throw BadInput("cannot write {}: its folder does not exist", *target);
    }
    if (std::ranges::count(taken, path) > 0) {
      throw BadInput("{} is named twice; each output needs a file of its own", *target);
    }
    taken.push_back(path);
  }
}

size_t RecordSize(const StoreProto& store) {
  return static_cast<size_t>(ElementCount({store.shape().begin(), store.shape().end()}));
}

void WriteRecords(const Dataset& dataset, const StoreProto& store, const File& file) {
  constexpr size_t kWriteBytes = size_t{1} << 20;
  const auto is_byte = [](float x) { return x >= 0 && x <= 255 && x == static_cast<uint8_t>(x); };
  std::vector<float> values(RecordSize(store));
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
void WriteStatistics(const Dataset& dataset, const StoreProto& store, const Request& request) {
  const size_t size = RecordSize(store);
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
  if (request.mean) write(*request.mean, "mean", mean);
  if (request.deviation) write(*request.deviation, "std", deviation);
}

void Convert(const Request& request) {
  if (!request.output && !request.mean && !request.deviation) {
    throw BadInput("say what to write: --output, --mean or --std");
  }
  for (const std::string& plugin : request.plugins) LoadPlugin(plugin);
  const Phase phase = ChoosePhase(request);
  const Job job = Surveyed(LoadInput(request), {.phases = {phase}, .say = Say});
  const LayerProto& layer = ChooseLayer(job, request);
  const StoreProto& store = layer.store_conf();
  CheckTargets(job, store, request);
  const std::unique_ptr<Dataset> dataset = OpenDataset(job, layer, 0, phase);
  if (request.output) {
    ReplaceFileBy(*request.output, [&](const File& file) { WriteRecords(*dataset, store, file); });
    fmt::print("{}: {} of shape {}, {} labels\n", *request.output,
               Counted(dataset->size(), "record"),
               ToString({store.shape().begin(), store.shape().end()}),
               dataset->has_labels() ? "with" : "without");
  }
  if (request.mean || request.deviation) WriteStatistics(*dataset, store, request);
}

std::function<int()> Define(Options& options) {
  const auto request = std::make_shared<Request>();
  options.RequiredText("INPUT", request->input, "A data file, or a job whose input to convert");
  options.Text("--output", request->output, "The kvfile to write");
  options.Text("--mean", request->mean, "Write each element's mean, for mean_file");
  options.Text("--std", request->deviation, "Write each element's deviation, for std_file");
  options.Text("--phase", request->phase, "Of a job: train (the default), val or test");
  options.Text("--layer", request->layer, "Of a job: the input layer, if the phase has several");
  options.Text("--labels", request->labels, "Of an IDX or .npy file: the file of its labels");
  options.Text("--backend", request->backend,
               "Of a file: images, textfile, npy, idx, cifar10 or kvfile");
  options.Text("--store", request->store, "Of a file: more of store_conf, as 'has_label: false'");
  options.Repeated("--plugin", request->plugins, "A shared library of your own readers");
  return [request] {
    Convert(*request);
    return 0;
  };
}

const Registration<Command> kCommand(
    {"convert"},
    {"Write a data set as a SINGA kvfile, with its mean file",
     "lionet convert cifar-10-batches-bin --output train.bin --mean mean.bin", Define});

}  // namespace
}  // namespace lionet
