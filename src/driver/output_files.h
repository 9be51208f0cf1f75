// The files of a job's output layers, put together in order from the rows that the workers send. A
// round is the rows of one training step, or of one evaluation.
#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "comm/endpoint.h"
#include "store/tensor_source.h"
#include "train/training_plan.h"

namespace lionet {

class OutputFiles {
 public:
  // Throws if a layer cannot write, or would write over a checkpoint, one of the job's own files
  // or, in a test, the rows of the training run.
  explicit OutputFiles(const TrainingPlan& plan);

  // Goes on with the files as they were at the checkpoint. One that has been changed since is
  // renamed, and starts anew.
  void ResumeFrom(const std::filesystem::path& checkpoint);
  // Otherwise a file is emptied when its first rows come.
  void Add(const Message& message);

  // For a new generation: takes back the rows from `step` on, and any round that is not whole.
  void RewindTo(const TrainingPlan& plan, int64_t step);
  // The first step whose rows, of its training or its evaluations, are not all written.
  int64_t FirstMissingStep() const;
  // Syncs the files, and returns what a checkpoint of `step` must record of them. No generation
  // will begin before `saved_step`.
  Metadata Settle(int64_t step, int64_t saved_step);

 private:
  // A step's evaluations come before its training.
  using Round = std::tuple<int64_t, bool, int>;
  // How far a file has come.
  struct Extent {
    int64_t bytes = 0;
    int64_t records = 0;
    uint64_t crc = 0;  // CRC-32 of those bytes.
  };
  struct Output {
    std::ofstream file;
    Extent end;
    std::map<std::pair<Round, int64_t>, Message> waiting;  // By round and first row.
    Round round;                                           // The one being written.
    int64_t next_row = 0;
    std::map<Phase, int64_t> next_steps;  // Of the next round of each phase that writes here.
    std::map<Round, Extent> starts;       // Of each round that may yet be taken back.
  };

  static std::optional<Extent> RecordedExtent(const Metadata& metadata, const std::string& path);
  static bool BeginsWith(const std::filesystem::path& path, const Extent& extent);
  void RefuseToEmptyTrainingRows(const LayerProto& layer) const;
  const OutputRows& Layout(const wire::Rows& rows) const;
  void Write(Output& output, const Message& message);

  const TrainingPlan* plan_;
  std::map<std::string, Output> outputs_;  // By path.
};

}  // namespace lionet
