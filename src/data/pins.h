// What a run fixes about its inputs for life, and its checkpoints record: the order of training,
// the held-out records, the counts of classes, a text's vocabulary, where padding lies, and the
// numbers of its mean and std files.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/input_settings.h"

namespace lionet {

struct PinPlan {
  std::vector<Phase> phases;  // Whose data is there to be read.
  // The job of the checkpoint that is resumed or used, whose pins stand.
  const JobProto* trained = nullptr;
  // Otherwise, the job whose weights this one starts from. What that trained on is not held out.
  std::function<std::optional<JobProto>()> started_from{};
  std::function<void(const std::string&)> print{};
};

// For a job with its schemas. Throws if its data is no longer what the pins of `plan.trained`
// allow.
Job Pinned(const Job& job, const PinPlan& plan);

// Leaves the facts that hold for any file of the same kind: classes and columns.
void ClearPins(DataFactsProto& facts);

}  // namespace lionet
