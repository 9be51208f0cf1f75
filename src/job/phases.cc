#include "job/phases.h"

#include <glog/logging.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "lionet/layer.h"

namespace lionet {
namespace {

// `exclude: kTrain`, the usual mark of a test input, also leaves it in kVal. That does not make it
// a validation set.
bool IsOwnInput(const LayerProto& layer, Phase phase) {
  if (!IsInput(layer) || !InPhase(layer, phase)) return false;
  if (InPhase(layer, kTrain)) return layer.store_conf().hold_out() > 0;
  return phase == kTest || layer.include_size() > 0 || !InPhase(layer, kTest);
}

}  // namespace

bool NameMatches(std::string_view pattern, std::string_view name) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos) return name == pattern;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  for (; star != std::string_view::npos; star = pattern.find('*')) {
    const size_t at = name.find(pattern.substr(0, star));
    if (at == std::string_view::npos) return false;
    name.remove_prefix(at + star);
    pattern.remove_prefix(star + 1);
  }
  return name.ends_with(pattern);
}

bool InPhase(const LayerProto& layer, Phase phase) {
  return (layer.include_size() == 0 || std::ranges::count(layer.include(), phase) > 0) &&
         std::ranges::count(layer.exclude(), phase) == 0;
}

LayerTraits TraitsOf(const LayerProto& layer) {
  const Layer* known = Registry<Layer>::Find(
      layer.has_user_type() ? layer.user_type() : std::string(LayerType_Name(layer.type())));
  if (known != nullptr && known->traits) return known->traits(layer);
  if (!layer.has_user_type()) return {};
  if (layer.srclayers_size() > 0) return {.has_objective = true};
  return {.role = layer.has_store_conf() ? Role::kInput : Role::kGenerator};
}

bool ReadsLabels(const LayerProto& layer) {
  const Role role = TraitsOf(layer).role;
  return role == Role::kLoss || role == Role::kMetric;
}

bool IsInput(const LayerProto& layer) {
  return IsStoreInput(layer) || TraitsOf(layer).role == Role::kGenerator;
}

bool IsStoreInput(const LayerProto& layer) {
  const Role role = TraitsOf(layer).role;
  return role == Role::kInput || role == Role::kTextInput;
}

bool IsTextInput(const LayerProto& layer) { return TraitsOf(layer).role == Role::kTextInput; }

std::vector<std::string> NamedFiles(const LayerProto& layer) {
  const StoreProto& store = layer.store_conf();
  std::vector<std::string> files = {store.path(),       store.label_path(), store.mean_file(),
                                    store.std_file(),   store.class_file(), store.vocab_path(),
                                    store.image_path(), store.mask_path()};
  files.insert(files.end(), store.more_path().begin(), store.more_path().end());
  return files;
}

int64_t BatchSize(const LayerProto& layer) {
  if (!IsInput(layer)) return 0;
  if (IsStoreInput(layer)) {
    const auto& sizes = layer.store_conf().batchsize();
    return std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  }
  const auto& shape = layer.dummy_conf().shape();
  return shape.empty() ? 0 : shape[0];
}

int TargetSize(const StoreProto& store) {
  if (store.multi_label())
    return std::max(store.facts().class_name_size(), store.class_name_size());
  if (store.has_window()) {
    return static_cast<int>(std::min<int64_t>(int64_t{store.target_column_size()} * store.horizon(),
                                              std::numeric_limits<int>::max()));
  }
  // A layer that has no data yet may still tell the size, as it does its `shape`.
  if (store.path().empty()) return std::max(store.target_column_size(), store.target_size());
  return store.label_path().empty() ? store.target_column_size() : store.target_size();
}

bool HasMasks(const StoreProto& store) { return store.has_mask_path() || store.has_mask_column(); }

int64_t LabelSize(const StoreProto& store) {
  const int axes = store.shape_size();
  return HasMasks(store) && axes >= 2 ? int64_t{store.shape(axes - 2)} * store.shape(axes - 1) : 1;
}

bool HasSampleWeights(const StoreProto& store) { return store.has_weight_column(); }

bool IgnoresLabels(const StoreProto& store) { return store.has_ignore_label() || HasMasks(store); }

std::optional<int> EvaluationSteps(const Job& job, Phase phase) {
  CHECK(phase == kVal || phase == kTest);
  const JobProto& proto = job.proto();
  if (phase == kTest ? proto.has_test_steps() : proto.has_validate_steps()) {
    const int steps = phase == kTest ? proto.test_steps() : proto.validate_steps();
    return steps > 0 ? std::optional(steps) : std::nullopt;
  }
  const auto is_own = [&](const LayerProto& layer) { return IsOwnInput(layer, phase); };
  return std::ranges::any_of(proto.neuralnet().layer(), is_own) ? std::optional(0) : std::nullopt;
}

}  // namespace lionet
