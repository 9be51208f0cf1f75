// Writes text to a descriptor on another thread, so that a reader who has stalled or gone holds
// nobody up.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace lionet {

class PrintQueue {
 public:
  // Past `most_bytes` of waiting text the oldest is dropped, and a line says so in its place.
  explicit PrintQueue(int descriptor, size_t most_bytes = size_t{16} << 20);

  // If nothing else waits, it gives the text a moment to be written, so that it keeps its place
  // among whatever the caller writes next.
  void Add(std::string text);
  bool empty() const;
  // Returns when all is written, or the reader has taken nothing for `patience_seconds`.
  void Flush(double patience_seconds);

 private:
  struct State;
  std::shared_ptr<State> state_;  // Shared with the thread, which may be left behind in a write.
};

}  // namespace lionet
