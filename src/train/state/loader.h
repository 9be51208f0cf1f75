// How a process fills the ranges that it holds: from the files of a state, and from initialisers.
#pragma once

#include <optional>
#include <vector>

#include "train/process_context.h"
#include "train/state/state_io.h"

namespace lionet {

class StateLoader {
 public:
  explicit StateLoader(ProcessContext& context) : context_(context) {}

  void Load(const wire::StateFiles& files, const std::vector<HeldRange>& held);
  // The driver's answer to a request for floats.
  void OnFrame(const Frame& frame) { answer_ = frame; }

 private:
  std::vector<float> FetchFromDriver(const BlockRange& range);

  ProcessContext& context_;
  std::optional<Frame> answer_;
};

}  // namespace lionet
