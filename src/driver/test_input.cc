#include "driver/test_input.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "data/array/npz.h"
#include "data/dataset.h"
#include "data/new_data.h"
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

// A model that was trained on a table of images may be tested on a folder of them.
void LeaveTable(const std::string& path, StoreProto& store) {
  if (TargetSize(store) > 0 || store.multi_label()) {
    throw BadInput("--input: {} has no targets; list its images in a table, as for training", path);
  }
  if (store.has_mask_column()) store.set_mask_path("");
  for (const char* name : {"image_column", "image_path", "mask_column", "label_column",
                           "weight_column", "ignore_column", "category_column", "missing",
                           "has_header", "decimal_mark", "standardize"}) {
    StoreProto::GetReflection()->ClearField(&store,
                                            StoreProto::descriptor()->FindFieldByName(name));
  }
}

// `input` is a copy of the job's `layer`.
void ReadWhole(const Job& job, const LayerProto& layer, const std::string& path,
               std::optional<std::string> labels, LayerProto& input) {
  const std::string backend = IsTextInput(input) ? "" : BackendFor(job, input, path);
  StoreProto& store = *input.mutable_store_conf();
  store.set_path(path);
  store.clear_more_path();
  store.clear_packed();  // The new data's reader tells.
  store.clear_hold_out();
  store.clear_test_hold_out();
  store.clear_split();
  store.clear_group_column();
  if (!store.has_window()) store.clear_time_column();
  if (backend.empty()) return;
  store.set_backend(backend);
  if (store.has_image_column() && !TraitsOf(backend).takes_columns) LeaveTable(path, store);
  const std::string images = store.has_image_column() ? ImagePathFor(job, layer, path) : path;
  // Other images may well have the names of training's masks.
  if (store.has_mask_path() && !labels && images != store.image_path() &&
      !IsSamePath(job, path, layer.store_conf().path())) {
    throw BadInput("--input: name the folder of the masks of {} as --labels", path);
  }
  if (store.has_image_column() && !images.empty()) store.set_image_path(images);
  if (HasMasks(store) && labels) store.set_mask_path(*std::exchange(labels, std::nullopt));
  if (!labels && IsNpz(path) && std::ranges::count(NpzNames(path), kLabelsArray) > 0) labels = path;
  if (!store.label_path().empty()) {
    if (!labels && TraitsOf(backend).takes_label_path) {
      throw BadInput("--input: {} has no labels; name their file as --labels", path);
    }
    store.clear_label_path();
    store.clear_has_label();
  }
  if (labels) store.set_label_path(*labels);
  store.set_shuffle(false);
  store.clear_random_skip();
}

}  // namespace

Job WithPhaseAsTest(const Job& job, Phase tested, std::optional<int> steps, const InputEdit& edit) {
  JobProto content = job.proto();
  content.clear_test_steps();
  if (steps) content.set_test_steps(*steps);
  content.add_allow(kTestOnTraining);  // The caller has asked for this very data.
  auto& layers = *content.mutable_neuralnet()->mutable_layer();
  layers.Clear();
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    LayerProto kept = layer;
    kept.clear_include();
    kept.clear_exclude();
    if (InPhase(layer, tested) && IsInput(layer)) {
      LayerProto& input = *layers.Add() = kept;
      input.add_include(kTest);
      if (IsStoreInput(layer)) edit(layer, input);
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

Job WithTestData(const Job& job, const TestData& data) {
  const Phase tested = PhaseWithInput(job);
  std::vector<const LayerProto*> inputs = job.Layers(tested);
  std::erase_if(inputs, [](const LayerProto* layer) { return !IsStoreInput(*layer); });
  const std::vector<std::string> paths = AssignFiles(job, inputs, data.inputs);
  // --labels are for the input that has such a file, else the first.
  const auto labelled = std::ranges::max_element(inputs, {}, [](const LayerProto* input) {
    return !input->store_conf().label_path().empty();
  });
  return WithPhaseAsTest(job, tested, std::nullopt,
                         [&](const LayerProto& layer, LayerProto& input) {
                           const auto at = std::ranges::find(inputs, &layer);
                           ReadWhole(job, layer, paths[at - inputs.begin()],
                                     at == labelled ? data.labels : std::nullopt, input);
                         });
}

}  // namespace lionet
