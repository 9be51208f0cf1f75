// How often each process or host has failed lately.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace lionet {

// Only time in which training gets further than ever makes failures fade. So a process that always
// fails at one step runs out of restarts, however long the replay to that step takes.
class Restarts {
 public:
  explicit Restarts(double forget_seconds) : forget_seconds_(forget_seconds) {}

  // Returns how many of the culprit's failures now count, with this one.
  int Count(const std::string& culprit) { return ++failures_[culprit]; }

  // Training has come to `step`, in `seconds` since the last call.
  void NoteProgress(int64_t step, double seconds) {
    if (step <= furthest_step_) return;
    furthest_step_ = step;
    for (new_ground_seconds_ += seconds;
         new_ground_seconds_ >= forget_seconds_ && !failures_.empty();
         new_ground_seconds_ -= forget_seconds_) {
      std::erase_if(failures_, [](const auto& entry) { return entry.second == 1; });
      for (auto& entry : failures_) --entry.second;
    }
    if (failures_.empty()) new_ground_seconds_ = 0;
  }

 private:
  double forget_seconds_;
  std::map<std::string, int> failures_;
  int64_t furthest_step_ = -1;
  double new_ground_seconds_ = 0;
};

}  // namespace lionet
