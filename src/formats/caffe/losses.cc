// Caffe's losses, and its Accuracy. Both programs take a loss as the mean over the batch of
//   SoftmaxWithLoss          -ln p of the label
//   SigmoidCrossEntropyLoss  the sum of a sample's cross-entropies
//   EuclideanLoss            half the sum of a sample's squared differences
#include <algorithm>

#include "base/fail.h"
#include "formats/caffe/phase.h"

namespace lionet {
namespace {

float LossWeight(const CaffePhase& phase) {
  return phase.conf().loss_weight().empty() ? 1 : phase.conf().loss_weight(0);
}

// Whether `loss_param` divides the loss by the number of targets, and not by the batch alone.
bool IsMeanOverTargets(const CaffePhase& phase) {
  const caffe::Loss& conf = phase.conf().loss_param();
  if (conf.normalization() == caffe::Loss::NONE) {
    throw BadInput(
        "Lionet cannot import `normalization: NONE`; multiply `loss_weight` by the batch");
  }
  return conf.has_normalization() ? conf.normalization() != caffe::Loss::BATCH_SIZE
                                  : conf.normalize();
}

void AddMeasure(CaffePhase& phase, const std::string& settings, const std::string& prediction,
                const std::string& truth) {
  phase.ExpectBottoms(2);
  phase.Write(0, {phase.Add(phase.conf().name(), settings, {prediction, truth}).name(), 2});
}

std::string Flattened(CaffePhase& phase, const char* suffix, const std::string& source) {
  return phase.Add(phase.conf().name() + suffix, kFlattenSettings, {source}).name();
}

}  // namespace

void ImportSoftmaxLoss(CaffePhase& phase) {
  Expect("axis", phase.Axis(phase.conf().softmax_param().axis()), 1);
  IsMeanOverTargets(phase);  // With one label a sample, the two are the same.
  AddMeasure(
      phase,
      "type: kSoftmaxLoss" + Block("softmaxloss_conf", Unless(1.0F, "scale", LossWeight(phase))),
      phase.Values(0), phase.Labels(1));
}

void ImportSigmoidLoss(CaffePhase& phase) {
  const std::string scores = phase.Values(0);
  std::string targets = phase.Bottom(1).layer.empty() ? phase.Labels(1) : phase.Values(1);
  // From an input itself, the loss would take the labels and not the records.
  if (std::ranges::count(phase.records(), phase.Bottom(1).layer) > 0) {
    targets = Flattened(phase, "/target", targets);
  }
  const int64_t count = IsMeanOverTargets(phase) ? ElementCount(phase.SampleShape(0)) : 1;
  const float scale = LossWeight(phase) / static_cast<float>(count);
  AddMeasure(phase, "type: kSigmoidLoss" + Block("sigmoidloss_conf", Unless(1.0F, "scale", scale)),
             scores, targets);
}

// Caffe treats its two bottoms alike, so each that learns is in turn the prediction.
void ImportEuclideanLoss(CaffePhase& phase) {
  const std::string first = phase.Values(0);
  const std::string second = phase.Values(1);
  const bool second_learns = phase.Learns(second);
  const std::string settings =
      "type: kEuclideanLoss" +
      Block("euclideanloss_conf", Unless(1.0F, "scale", LossWeight(phase)));
  if (second_learns) AddMeasure(phase, settings, second, first);
  if (!second_learns || phase.Learns(first)) AddMeasure(phase, settings, first, second);
}

void ImportAccuracy(CaffePhase& phase) {
  const int top = phase.conf().accuracy_param().top_k();
  AddMeasure(phase, "type: kAccuracy" + Block("argsort_conf", Unless(1, "topk", top)),
             phase.Values(0), phase.Labels(1));
}

}  // namespace lionet
