// The files of a job's output layers, put together in order from the rows that the workers send.
#pragma once

#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "comm/mailbox.h"
#include "train/model.h"

namespace lionet {

class OutputFiles {
 public:
  // Throws if a layer would write over one of the job's own files, or cannot write.
  explicit OutputFiles(const Model& model);

  // A file is emptied when its first rows come.
  void Add(const Letter& letter);

  // For a new generation: takes back the rows from `step` on, and any round that is not whole.
  void RewindTo(const Model& model, int64_t step);
  // The first training step whose rows are not all written, if any layer writes in training.
  int64_t FirstMissingStep() const;
  // No generation will begin before `step`.
  void Settle(int64_t step);

 private:
  // A step's evaluations come before its training.
  using Round = std::tuple<int64_t, bool, int>;
  struct Output {
    std::ofstream file;
    std::map<std::pair<Round, int64_t>, Letter> waiting;  // By round and first row.
    Round round;                                          // The one being written.
    int64_t next_row = 0;
    int64_t records = 0;
    std::optional<int64_t> next_training_step;
    // The bytes and records that the file had before each round that may yet be taken back.
    std::map<Round, std::pair<std::streamoff, int64_t>> starts;
  };

  const OutputRows& Layout(const wire::Rows& rows) const;
  void Write(Output& output, const Letter& letter);

  const Model* model_;
  std::map<std::string, Output> outputs_;  // By path.
};

}  // namespace lionet
