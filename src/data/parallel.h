// Sharing work that is slow and uneven, such as decoding images, among threads. They are not the
// OpenMP pool's, which is busy with the step before.
#pragma once

#include <cstdint>
#include <functional>

namespace lionet {

// Calls `work` on 0 to count - 1. If some calls throw, it throws what the lowest of them did,
// however the threads were timed.
void ForEachInParallel(int64_t count, int threads, const std::function<void(int64_t)>& work);

}  // namespace lionet
