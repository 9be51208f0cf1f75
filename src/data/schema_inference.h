// Completing a job with what only its data can tell.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "job/job.h"

namespace lionet {

struct InferencePlan {
  // The phases whose data is there to be read.
  std::vector<Phase> phases;
  // Reads a file only where its layer has no `shape`, as for a benchmark.
  bool only_shapes = false;
  // The job as a checkpoint has it, whose facts stand in for those of the training data. It is
  // asked for only if some input needs facts.
  std::function<std::optional<JobProto>()> trained{};
  std::function<void(const std::string&)> print{};
};

// The job with each store input's backend, shape and facts. Inputs of validation and tests get the
// classes and columns of training.
Job WithSchemas(const Job& job, const InferencePlan& plan);

// The input of `other`'s training phase that `layer` corresponds to, if any.
const LayerProto* TrainingInput(const JobProto& other, const LayerProto& layer);

}  // namespace lionet
