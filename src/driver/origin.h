// Where a run's first state comes from: initialisers, `checkpoint_path`, or an earlier run.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "driver/job_state.h"
#include "lionet/run.h"

namespace lionet {

// A checkpoint to go on from, or to evaluate.
struct Saved {
  std::filesystem::path path;
  Checkpoint checkpoint;
  int64_t step = 0;

  // A number of its metadata. SINGA's files and other tools' have none.
  std::optional<int64_t> Number(const std::string& key) const;
  // The bytes of a character model, by index; else empty.
  std::string Vocabulary() const;
  // The job that wrote it, if Lionet did.
  std::optional<JobProto> WrittenBy() const;
};

// A path that names a SINGA checkpoint which is not there finds Lionet's own of that step.
Saved OpenCheckpoint(const Job& job, const std::string& path);

// `options.checkpoint`, else the newest in the workspace that can be read, Lionet's or SINGA's.
// Nothing if the workspace has none.
std::optional<Saved> FindCheckpoint(const Job& job, const RunOptions& options);

// The job that wrote that checkpoint or, if there is none, the last file of `checkpoint_path` that
// has one.
std::optional<JobProto> TrainedJob(const Job& job, const RunOptions& options);

// From `checkpoint_path`, as far as names and shapes agree, and for the rest the initialisers.
// In a test, a rest is an error.
JobState FreshState(const Model& model);

// Throws if the checkpoint is another net's.
JobState RestoredState(const Model& model, const Saved& saved);

// What a run keeps in its checkpoints, beside the tensors.
struct RunFacts {
  int threads = 0;
  int64_t training_records = 0;
  std::string vocabulary{};
};
std::map<std::string, std::string> CheckpointMetadata(const Model& model, int64_t step,
                                                      const RunFacts& facts);

// Throws if the data has changed in a way that resuming cannot follow; prints other changes.
void CompareWithSaved(const Model& model, const Saved& saved, const RunFacts& facts);

}  // namespace lionet
