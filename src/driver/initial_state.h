// Where a run's first state comes from: initialisers, `checkpoint_path`, or an earlier run.
#pragma once

#include <string>

#include "driver/job_state.h"
#include "driver/saved.h"
#include "lionet/run.h"

namespace lionet {

// From `checkpoint_path`, as far as names and shapes agree, and for the rest the initialisers.
// In a test, a rest is an error.
JobState FreshState(const TrainingPlan& plan);

// Throws if the checkpoint is another net's.
JobState RestoredState(const TrainingPlan& plan, const Saved& saved);

// What a run keeps in its checkpoints, beside the tensors.
struct RunFacts {
  int threads = 0;
  int64_t training_records = 0;
  std::string vocabulary{};
  uint64_t data_fingerprint = 0;
  // "2 workers, on cuda:0 (NVIDIA H200), in bf16". A resumed run reads the last word.
  std::string trained_by{};
};
Metadata CheckpointMetadata(const TrainingPlan& plan, int64_t step, const RunFacts& facts);

}  // namespace lionet
