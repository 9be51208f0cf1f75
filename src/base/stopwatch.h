// Elapsed time.
#pragma once

#include <algorithm>
#include <utility>

#include "base/scheduler.h"

namespace lionet {

class Stopwatch {
 public:
  double seconds() const { return Scheduler::Current()->Now() - start_; }

 private:
  double start_ = Scheduler::Current()->Now();
};

// It leaves out any time for which this process stood still: one that was suspended must not wake
// to find all others dead. It must be read at least twice a second.
class AwakeWatch {
 public:
  double Seconds() {
    constexpr double kLongestGap = 0.5;
    seconds_ += std::min(std::exchange(since_look_, {}).seconds(), kLongestGap);
    return seconds_;
  }

 private:
  Stopwatch since_look_;
  double seconds_ = 0;
};

}  // namespace lionet
