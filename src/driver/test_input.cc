#include "driver/test_input.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/file_kind.h"
#include "driver/trained_job.h"
#include "job/phases.h"

namespace lionet {
namespace {

Phase PhaseWithInput(const Job& job) {
  for (const Phase phase : {kTest, kVal}) {
    const auto is_input = [](const LayerProto* layer) { return IsInput(*layer); };
    if (std::ranges::any_of(job.Layers(phase), is_input)) return phase;
  }
  return kTrain;
}

// The PATH of "NAME=PATH" for this input, or else the one path without a name.
std::string PathFor(const LayerProto& input, const std::vector<std::string>& names,
                    const std::vector<std::string>& given) {
  const std::string prefix = input.name() + "=";
  for (const std::string& entry : given) {
    if (entry.starts_with(prefix)) return entry.substr(prefix.size());
  }
  if (given.size() == 1 && (names.size() == 1 || Lowered(given[0]).ends_with(".npz"))) {
    return given[0];
  }
  throw BadInput(
      "--input: the net has the inputs {}; give each as --input NAME=PATH, or all in one .npz",
      Join(names));
}

void ReadWhole(const Job& job, const std::string& path, const std::optional<std::string>& labels,
               LayerProto& input) {
  if (std::error_code absent; !std::filesystem::exists(path, absent)) {
    throw BadInput("--input: cannot read {}: there is no such file", path);
  }
  if (IsTextInput(input)) {
    input.mutable_char_rnn_conf()->set_path(path);
    input.mutable_char_rnn_conf()->clear_hold_out();
    return;
  }
  const std::string own = BackendOf(job, input);
  StoreProto& store = *input.mutable_store_conf();
  const std::string by_name = BackendByName(path);
  // A format of the user's own may have any name.
  const bool keeps = by_name.empty() || (!own.empty() && Registry<Surveyor>::Find(own) == nullptr);
  if (const std::string backend = keeps ? own : by_name; !backend.empty()) {
    store.set_backend(backend);
  }
  if (!store.label_path().empty()) {
    if (!labels && (store.backend() == "npy" || store.backend() == "idx")) {
      throw BadInput("--input: {} has no labels; name their file as --labels", path);
    }
    store.clear_label_path();
    store.clear_has_label();
  }
  if (labels) store.set_label_path(*labels);
  store.set_path(path);
  store.set_shuffle(false);
  store.clear_hold_out();
  store.clear_random_skip();
}

}  // namespace

Job WithTestData(const Job& job, const TestData& data) {
  const Phase tested = PhaseWithInput(job);
  const auto reads_file = [](const LayerProto& layer) {
    return IsStoreInput(layer) || IsTextInput(layer);
  };
  std::vector<std::string> names;
  const LayerProto* labelled = nullptr;  // Gets --labels: the one with such a file, else the first.
  for (const LayerProto* layer : job.Layers(tested)) {
    if (!reads_file(*layer)) continue;
    names.push_back(layer->name());
    if (labelled == nullptr || !layer->store_conf().label_path().empty()) labelled = layer;
  }
  if (data.inputs.size() > names.size()) {
    throw BadInput("--input: {} are given, but the net has {}", data.inputs.size(),
                   Counted(std::ssize(names), "input"));
  }
  JobProto content = job.proto();
  content.clear_test_steps();
  auto& layers = *content.mutable_neuralnet()->mutable_layer();
  layers.Clear();
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    LayerProto kept = layer;
    kept.clear_include();
    kept.clear_exclude();
    if (InPhase(layer, tested) && reads_file(layer)) {
      LayerProto& input = *layers.Add() = kept;
      input.add_include(kTest);
      ReadWhole(job, PathFor(layer, names, data.inputs),
                &layer == labelled ? data.labels : std::nullopt, input);
    } else if (InPhase(layer, tested)) {
      kept.add_include(kTest);
    }
    for (const Phase phase : {kTrain, kVal}) {
      if (InPhase(layer, phase)) kept.add_include(phase);
    }
    if (kept.include_size() > 0) *layers.Add() = kept;
  }
  return JobFrom(std::move(content), job.source());
}

}  // namespace lionet
