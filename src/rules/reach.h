// Which parts of one input's records each layer depends on. A record's parts are the entries of its
// first axis: the tokens of a window, the steps of a series, the channels of an image.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "rules/phase_net.h"

namespace lionet {

// A set of a record's entries.
struct Entries {
  std::vector<Range> runs;  // Rising, with gaps between them.
  // The first layer on the way that gave a time step an entry from later than itself.
  const LayerProto* looks_ahead = nullptr;

  int64_t last() const { return runs.empty() ? -1 : runs.back().end - 1; }
  void Add(const Entries& other);
  bool Meets(const Entries& other) const;
  bool Covers(const Entries& other) const;
};

Entries Union(const std::vector<Entries>& sets);

// It follows wires, and the layers that pick, join or keep entries. Any other layer mixes all that
// it reads. Where a layer picks along another axis, or corrupts the input with another one, it
// cannot tell what is left, and reports nothing.
class Reach {
 public:
  // Inputs that read the same columns of the same file count as `input` too.
  Reach(const PhaseNet& net, const LayerProto& input);

  // For each token or time step of the loss.
  std::vector<Entries> Prediction(const Loss& loss) const { return ReadByLoss(loss, 0); }
  std::vector<Entries> Target(const Loss& loss) const { return ReadByLoss(loss, 1); }

  // Whether the layer has attention that is not causal.
  bool SeesAllSteps(const LayerProto& layer) const {
    return sees_all_steps_.contains(layer.name());
  }

 private:
  // A set for each time step, or else for each entry of a sample's first axis, or one for all.
  using Places = std::vector<Entries>;

  Places ReadByLoss(const Loss& loss, int source) const;
  Places Compute(const LayerProto& layer) const;
  Places Picked(const LayerProto& layer, const Wire& wire) const;
  Places ByStep(const LayerProto& layer, const Wire& wire) const;
  Places ByEntry(const LayerProto& layer, const Wire& wire) const;
  bool IsFirstAxis(int axis, const LayerProto& of) const;
  bool KeepsEntries(const LayerProto& layer, const LayerProto& source) const;
  bool Corrupts(const LayerProto& layer) const;

  const PhaseNet& net_;
  const LayerProto& input_;
  std::set<std::string> sees_all_steps_;
  std::map<const LayerProto*, Places> places_;
};

}  // namespace lionet
