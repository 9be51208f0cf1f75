// Which of a net's outputs is its answer, and what that answer means.
#pragma once

#include <optional>
#include <string>

#include "job/job.h"

namespace lionet {

// What the host makes of a layer's output.
enum class Meaning { kFeatures, kClassScores, kClassProbabilities, kYesScores, kTargets };

struct Question {
  std::string layer;
  Meaning meaning = Meaning::kFeatures;
  const LayerProto* answers = nullptr;  // The input that has the labels or targets, if any.
};

// The phase whose layers see new data: kTest, else kVal, else kTrain.
Phase PhaseToRun(const Job& job);

// The layer of that name, by default the last loss or else the last layer. A loss stands for what
// it judges.
Question Ask(const Job& job, Phase phase, const std::optional<std::string>& name);

}  // namespace lionet
