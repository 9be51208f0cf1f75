#include "job/phases.h"

#include <glog/logging.h>

#include <algorithm>
#include <numeric>

namespace lionet {
namespace {

// `exclude: kTrain`, the usual mark of a test input, also leaves it in kVal. That does not make it
// a validation set.
bool IsOwnInput(const LayerProto& layer, Phase phase) {
  if (!IsInput(layer) || !InPhase(layer, phase)) return false;
  if (InPhase(layer, kTrain)) return HeldFraction(layer) > 0;
  return phase == kTest || layer.include_size() > 0 || !InPhase(layer, kTest);
}

}  // namespace

bool InPhase(const LayerProto& layer, Phase phase) {
  return (layer.include_size() == 0 || std::ranges::count(layer.include(), phase) > 0) &&
         std::ranges::count(layer.exclude(), phase) == 0;
}

bool IsType(const LayerProto& layer, LayerType type) {
  return !layer.has_user_type() && layer.type() == type;
}

bool IsAnyOf(const LayerProto& layer, std::initializer_list<LayerType> types) {
  return std::ranges::any_of(types, [&](LayerType type) { return IsType(layer, type); });
}

bool ReadsLabels(const LayerProto& layer) {
  return IsAnyOf(layer, {kSoftmaxLoss, kCudnnSoftmaxLoss, kSigmoidLoss, kEuclideanLoss, kAccuracy});
}

bool IsStoreInput(const LayerProto& layer) {
  if (layer.has_user_type()) return layer.srclayers_size() == 0 && layer.has_store_conf();
  return layer.type() == kInput || layer.type() == kRecordInput || layer.type() == kCSVInput;
}

bool IsTextInput(const LayerProto& layer) { return IsType(layer, kCharRNN); }

bool IsInput(const LayerProto& layer) {
  if (layer.has_user_type()) return layer.srclayers_size() == 0;
  return IsStoreInput(layer) || IsTextInput(layer) ||
         (layer.type() == kDummy && layer.dummy_conf().input());
}

const std::string& DataPath(const LayerProto& input) {
  return IsTextInput(input) ? input.char_rnn_conf().path() : input.store_conf().path();
}

float HeldFraction(const LayerProto& input) {
  return IsTextInput(input) ? input.char_rnn_conf().hold_out() : input.store_conf().hold_out();
}

std::vector<std::string> NamedFiles(const LayerProto& layer) {
  const StoreProto& store = layer.store_conf();
  const CharRNNProto& text = layer.char_rnn_conf();
  return {store.path(),       store.label_path(), store.mean_file(), store.std_file(),
          store.class_file(), text.path(),        text.vocab_path()};
}

int64_t BatchSize(const LayerProto& layer) {
  if (!IsInput(layer)) return 0;
  if (IsStoreInput(layer)) {
    const auto& sizes = layer.store_conf().batchsize();
    return std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  }
  if (layer.type() == kCharRNN || layer.has_char_rnn_conf()) {
    return layer.char_rnn_conf().batchsize();
  }
  const auto& shape = layer.dummy_conf().shape();
  return shape.empty() ? 0 : shape[0];
}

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
