// How the layers of one phase connect: their order, their time steps, and what each step reads.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/range.h"
#include "job/job.h"
#include "lionet/value.h"

namespace lionet {

// Which entry of a sequence each of `steps` time steps reads.
struct StepMap {
  int64_t steps = 1;
  Range active = {0, 1};  // The other steps read nothing.
  int64_t first = 0;      // The entry that the first active step reads.
  int64_t stride = 1;     // 0 if all read that one.

  bool full() const { return active.size() == steps; }
  std::optional<int64_t> At(int64_t step) const;
  bool operator==(const StepMap&) const = default;
};

// x [entries * N, ...] -> [map.steps * N, ...], with zeros where a step reads nothing.
Value Rearrange(Value x, int64_t entries, const StepMap& map);

// One source as a layer's function sees it. kUnrollOneToAll gives a wire for each of the source's
// time steps, and kUnrollCustomized none.
struct Wire {
  const LayerProto* source = nullptr;
  int position = 0;  // In `srclayers`.
  StepMap map;
};

class Wiring {
 public:
  // Throws if the layers form a circle.
  Wiring(const Job& job, Phase phase);

  // Each layer after its sources, and otherwise in file order.
  const std::vector<const LayerProto*>& layers() const { return sorted_; }
  // The time steps that a layer computes. One without sources is the same at all, and has 1.
  int64_t Steps(const LayerProto& layer) const;
  // Throws if a step would read past the end of a source.
  std::vector<Wire> Wires(const LayerProto& layer) const;
  // The place of a wire among all that leave its source: by the depth of their layers in the net,
  // then in file order.
  int Rank(const LayerProto& layer, const Wire& wire) const;

 private:
  int64_t DeclaredSteps(const LayerProto& layer) const;
  // The positions in `srclayers` that carry values.
  static std::vector<int> Connected(const LayerProto& layer);
  void Sort();

  const Job& job_;
  std::vector<const LayerProto*> listed_;
  std::vector<const LayerProto*> sorted_;
  std::map<std::string, const LayerProto*> by_name_;
  std::map<std::pair<const LayerProto*, int>, int> ranks_;
};

}  // namespace lionet
