// The host's cores that a GPU's worker may take for itself.
#pragma once

#include <algorithm>
#include <thread>

namespace lionet {

// For reading and staging batches. A quarter leaves room for the workers of the host's other GPUs.
inline int FeedingThreads() {
  static const int kThreads =
      std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / 4, 1, 4);
  return kThreads;
}

}  // namespace lionet
