// One of TensorBoard's runs: a folder whose one non-empty event file of ours has rising steps.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lionet {

// Only Flush touches the disk. Other programs' files in the folder are left alone.
class EventFile {
 public:
  explicit EventFile(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Forgets this step and all later ones, also those that an earlier run wrote. From -1, the
  // files themselves are removed.
  void DropFrom(int64_t step);
  // In place of anything at this step or later.
  void Add(int64_t step, const std::vector<std::pair<std::string, double>>& scalars);
  // If it throws, as on a full disk, the next call does what is left.
  void Flush();

 private:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  struct Record {
    int64_t step;
    std::string bytes;
  };

  void KeepOnlyBefore(int64_t step);

  std::filesystem::path folder_;
  std::filesystem::path path_;                 // Empty while there is no file.
  uint64_t whole_bytes_ = 0;                   // After these, the file may hold a part of a record.
  int64_t last_step_ = -1;                     // In the file.
  std::optional<int64_t> drop_from_ = kNever;  // At first, only to read what is there.
  std::deque<Record> unwritten_;
};

}  // namespace lionet
