// The bound on staleness: no worker group begins step t until all have finished t - max_staleness
// steps. Each group's first worker tells the keeper, the first server, how far it is.
#pragma once

#include <cstdint>
#include <vector>

#include "train/process_context.h"

namespace lionet {

class Clocks {
 public:
  explicit Clocks(ProcessContext& context);

  // Whether there is a bound, and this process keeps it for its group.
  bool binds() const;
  // `step` is how many steps of this group the servers have applied.
  void Announce(int64_t step);
  bool MayBegin(int64_t step) const;

  // For a new generation.
  void Forget();

  // A `clock` or a `floor`.
  void OnMessage(const wire::Header& header);

 private:
  void Send(int process, wire::Header header);

  ProcessContext& context_;
  int64_t floor_ = -1;
  std::vector<int64_t> clocks_;  // The keeper's, by group.
};

}  // namespace lionet
