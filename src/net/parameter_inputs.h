// A net's parameters as values of its graph, and their gradients as its outputs.
#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "graph/differentiate.h"
#include "net/parameters.h"

namespace lionet {

// A layer's request for the parameter at one position of its list.
struct ParameterUse {
  const LayerProto& layer;
  int position;
  const ParameterSpec& spec;
  // The features of each worker, if the layer is split by feature; else empty.
  const std::vector<Range>& shares;
  bool is_statistic = false;
};

// The last of the layer's `param` blocks whose name matches, or null.
const ParamProto* NamedBlock(const LayerProto& layer, const std::string& name);

// Every method adds its nodes in the graph's current scope, and so on that scope's worker.
class ParameterInputs {
 public:
  ParameterInputs(const Job& job, Graph& graph, ParameterTable& table);

  // Follows `share_from`, and gives an evaluation layer the parameter of its training namesake.
  Parameter& Resolve(const ParameterUse& use);
  // Whether any of its uses so far is frozen.
  bool IsFrozen(const Parameter& parameter) const { return frozen_.contains(&parameter); }
  // The parameter, or this worker's share of it, in the shape and order that the layer asked for.
  Value Read(const Parameter& parameter, const ParameterUse& use);
  // Adds to what takes the place of the gradient of a running average.
  void AddSample(const Parameter& parameter, Value sample);

  // A later use of a tied parameter may be the one that freezes it, so the rest come after all the
  // layers, in this order.

  // Gives each frozen parameter its `frozen_type`.
  void ChooseFrozenTypes();
  // Moves the frozen parameters to groups of their own.
  void Freeze();
  // The objective times the loss scale, which becomes a parameter: see net/loss_scale.h.
  std::vector<Term> Scaled(const std::vector<Term>& objective);
  // Makes each of `workers` write the gradient of every other parameter of its blocks, as zeros if
  // it has no other.
  void AddGradientOutputs(const std::vector<Term>& objective, int workers);

 private:
  using Copy = std::pair<const Shard*, int>;  // A shard on one worker.

  const ParamProto& Block(const ParameterUse& use) const;
  // The end of the `share_from`s. It still has one if that names a parameter without a `name`.
  const ParamProto& Owner(const ParamProto& conf) const;
  Parameter& Unnamed(const std::string& name, const ParameterUse& use);
  const Shard& LocalShard(const Parameter& parameter) const;
  Value Input(const Shard& shard);
  Value Whole(const Parameter& parameter);

  const Job& job_;
  Graph& graph_;
  ParameterTable& table_;
  std::map<std::string, const LayerProto*> trained_;  // The training phase's layers, by name.
  std::map<std::string, const ParamProto*> named_;    // The first `param` block of each name.
  std::set<const Parameter*> frozen_;
  std::set<const Parameter*> summed_;
  std::map<Copy, Value> inputs_;
  std::map<Copy, Value> samples_;
  // The (layer, position) pairs that use each parameter, and the one that owns it.
  std::map<const Parameter*, std::set<std::pair<const LayerProto*, int>>> users_;
  std::map<const Parameter*, std::pair<const LayerProto*, int>> owners_;
};

}  // namespace lionet
