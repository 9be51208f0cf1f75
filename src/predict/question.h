// Which of a net's outputs is its answer, and what that answer means.
#pragma once

#include <optional>
#include <string>

#include "job/job.h"
#include "job/phases.h"
#include "net/net.h"
#include "rules/units.h"

namespace lionet {

struct Question {
  std::string layer;
  Meaning meaning = Meaning::kFeatures;
  const LayerProto* answers = nullptr;  // The input that has the labels or targets, if any.

  // What the training data told of the classes or targets.
  const DataFactsProto& facts() const {
    return (answers == nullptr ? LayerProto::default_instance() : *answers).store_conf().facts();
  }
  // Whether an output of `width` values is one score that decides between two classes. It then
  // becomes the probability of each.
  bool IsBinary(int64_t width) const {
    return meaning == Meaning::kYesScores && width == 1 && facts().class_name_size() == 2 &&
           !IsOfPixels();
  }
  // Whether the output is [C, H, W], with the scores of each pixel.
  bool IsOfPixels() const { return answers != nullptr && HasMasks(answers->store_conf()); }
  // Those of an output of `width` values, or none if it needs no scaling.
  std::vector<Unit> Units(const Job& job, Phase phase, int64_t width) const {
    return meaning == Meaning::kTargets ? TargetUnits(job, phase, *answers, width)
                                        : std::vector<Unit>();
  }
};

// The phase whose layers see new data: kTest, else kVal, else kTrain.
Phase PhaseToRun(const Job& job);

// The phase's whole net as new data meets it, for its shapes and parameters.
Net BuildPredictingNet(const Job& job, Phase phase, ParameterTable& table,
                       const StatisticReader& read_statistic = nullptr);

// The layer of that name, by default the last loss or else the last layer. A loss stands for what
// it judges.
Question FindQuestion(const Job& job, Phase phase, const std::optional<std::string>& name);

}  // namespace lionet
