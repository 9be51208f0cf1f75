#include "predict/text_model.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "data/values.h"
#include "job/phases.h"
#include "job/validate.h"
#include "lionet/reader.h"

namespace lionet {
namespace {

// The layer whose output a softmax loss compares with the next byte; the last, of several.
std::string ScoresLayer(const Job& job) {
  const std::vector<const LayerProto*> layers = job.Layers(kTrain);
  const auto is_next_byte = [&](const std::string& name) {
    const LayerProto& source = **std::ranges::find(layers, name, &LayerProto::name);
    return TraitsOf(source).role == Role::kLabels || IsTextInput(source);
  };
  const auto loss = std::find_if(layers.rbegin(), layers.rend(), [&](const LayerProto* layer) {
    return TraitsOf(*layer).meaning == Meaning::kClassScores && layer->srclayers_size() == 2 &&
           is_next_byte(layer->srclayers(1));
  });
  const auto count = [&](bool (*is)(const LayerProto&)) {
    return std::ranges::count_if(layers, [&](const LayerProto* layer) { return is(*layer); });
  };
  if (loss == layers.rend() || count(IsInput) != 1 || count(IsTextInput) != 1) {
    throw BadInput(
        "{}: this is no character model or language model, whose one input is a kText, and whose "
        "kSoftmaxLoss takes its labels from that",
        job.Where(job.proto(), "neuralnet"));
  }
  return (*loss)->srclayers(0);
}

}  // namespace

std::unique_ptr<TrainingPlan> BuildTextModel(const Job& job) {
  ValidatePhase(job, kTrain);
  ScoresLayer(job);
  return std::make_unique<TrainingPlan>(
      job, TrainingPlan::Options{.task = Task::kGenerate, .topology = {}, .batch = 1});
}

TextModel::TextModel(const TrainingPlan& plan, Device& device, std::span<const float> values)
    : net_(plan.AnyNet(kTrain)), device_(device) {
  const ValueId scores =
      std::ranges::find(net_.layers, ScoresLayer(plan.job()), &LayerSummary::name)->output;
  const Buffer parameters = device.Allocate(values.size_bytes());
  device.Write(values, parameters);
  executable_ =
      Compile(device, net_, {.parameters = {.own = parameters}, .outputs = {{"scores", scores}}});
  run_ = executable_.Capture();
}

std::vector<float> TextModel::Read(int32_t index) {
  if (net_.context > 0 && std::ssize(remembered_) == net_.context) {
    // Positions are absolute, so a full context cannot slide: its later half is read afresh.
    remembered_.erase(remembered_.begin(), remembered_.end() - net_.context / 2);
    device_.Zero(executable_.state());
    for (const int32_t earlier : remembered_) Step(earlier);
  }
  if (net_.context > 0) remembered_.push_back(index);
  Step(index);
  return executable_.Read("scores");
}

void TextModel::Step(int32_t index) {
  for (const Feed& feed : net_.feeds) {
    if (feed.field != kIdsField || (feed.columns && feed.columns->first != 0)) continue;
    device_.backend().Upload(std::as_bytes(std::span(&index, 1)),
                             executable_.feed().View(feed.offset, sizeof index));
  }
  run_();
}

int32_t SampleIndex(std::span<const float> scores, double temperature, double uniform) {
  if (!AllFinite(scores)) {
    throw RunFailed("the model's scores are NaN or infinite");
  }
  const auto best = std::ranges::max_element(scores);
  if (temperature == 0) return static_cast<int32_t>(best - scores.begin());
  std::vector<double> sums;
  double sum = 0;
  for (const double score : scores) sums.push_back(sum += std::exp((score - *best) / temperature));
  return static_cast<int32_t>(std::upper_bound(sums.begin(), sums.end() - 1, uniform * sum) -
                              sums.begin());
}

}  // namespace lionet
