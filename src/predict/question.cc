#include "predict/question.h"

#include <algorithm>

#include "job/losses.h"
#include "job/validate.h"

namespace lionet {

Phase PhaseToRun(const Job& job) {
  for (const Phase phase : {kTest, kVal}) {
    if (EvaluationSteps(job, phase)) return phase;
  }
  ValidatePhase(job, kTrain);
  return kTrain;
}

Net BuildPredictingNet(const Job& job, Phase phase, ParameterTable& table,
                       const StatisticReader& read_statistic) {
  const int64_t batch = PhaseBatchSize(job, phase);
  NetPlan plan{phase, batch, {{batch, 0}}, 1, read_statistic};
  plan.inference = true;
  return BuildNet(job, plan, table);
}

Question FindQuestion(const Job& job, Phase phase, const std::optional<std::string>& name) {
  const std::vector<const LayerProto*> layers = job.Layers(phase);
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
    const LayerTraits traits = TraitsOf(**layer);
    const bool numbers = FitsNumbers(job.proto(), **layer);
    if (!numbers && (traits.role != Role::kLoss || (*layer)->srclayers_size() != 2)) continue;
    if (name.value_or((*layer)->name()) != (*layer)->name()) continue;
    return {(*layer)->srclayers(0), numbers ? Meaning::kTargets : traits.meaning,
            *std::ranges::find(layers, (*layer)->srclayers(1), &LayerProto::name)};
  }
  if (name) return {*name};
  // A loss without targets, or one of several outputs, also has the net's answer first.
  const auto loss = std::find_if(layers.rbegin(), layers.rend(), [](const LayerProto* layer) {
    return TraitsOf(*layer).role == Role::kLoss && layer->srclayers_size() > 0;
  });
  if (loss != layers.rend()) return {(*loss)->srclayers(0)};
  const LayerProto& last = *layers.back();
  if (TraitsOf(last).meaning != Meaning::kClassProbabilities) return {last.name()};
  const auto input = std::ranges::find_if(layers, [](auto* layer) { return IsStoreInput(*layer); });
  return {last.name(), Meaning::kClassProbabilities, input == layers.end() ? nullptr : *input};
}

}  // namespace lionet
