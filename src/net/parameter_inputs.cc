#include "net/parameter_inputs.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "job/phases.h"
#include "net/frozen_format.h"
#include "net/layout.h"
#include "net/loss_scale.h"
#include "net/net.h"
#include "net/parameter_places.h"

namespace lionet {
namespace {

node::Input InputOf(const Shard& shard) {
  const ParameterGroup& group = shard.group;
  return {{NetBlock::Of(group), group.Bytes(shard.offset)},
          group.type == DType::kFloat32 ? std::nullopt : std::optional(group.type)};
}

Location GradientLocation(const Shard& shard) {
  return {shard.group.holder == kServers ? NetBlock::kSharedGradients : NetBlock::kOwnGradients,
          shard.group.Bytes(shard.offset)};
}

}  // namespace

const ParamProto* NamedBlock(const LayerProto& layer, const std::string& name) {
  const auto block =
      std::find_if(layer.param().rbegin(), layer.param().rend(),
                   [&](const ParamProto& each) { return NameMatches(each.name(), name); });
  return block == layer.param().rend() ? nullptr : &*block;
}

ParameterInputs::ParameterInputs(const Job& job, Graph& graph, ParameterTable& table)
    : job_(job), graph_(graph), table_(table) {
  for (const LayerProto* layer : job.Layers(kTrain)) trained_.emplace(layer->name(), layer);
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    for (const ParamProto& param : layer.param()) {
      if (!param.name().empty()) named_.emplace(param.name(), &param);
    }
  }
}

const ParamProto& ParameterInputs::Block(const ParameterUse& use) const {
  const auto namesake = trained_.find(use.layer.name());
  for (const LayerProto* layer :
       {namesake == trained_.end() ? &use.layer : namesake->second, &use.layer}) {
    if (use.spec.is_named) {
      if (const ParamProto* block = NamedBlock(*layer, use.spec.role)) return *block;
    } else if (use.position < layer->param_size()) {
      return layer->param(use.position);
    }
  }
  return ParamProto::default_instance();
}

const ParamProto& ParameterInputs::Owner(const ParamProto& conf) const {
  std::set<const ParamProto*> visited;
  const ParamProto* owner = &conf;
  while (!owner->share_from().empty()) {
    if (!visited.insert(owner).second) {
      throw BadInput("`share_from` leads from '{}' round in a circle", conf.name());
    }
    const auto next = named_.find(owner->share_from());
    if (next == named_.end()) break;
    owner = next->second;
  }
  return *owner;
}

// Such a name, "<layer>.<role>", is known only once its layer has asked for the parameter.
Parameter& ParameterInputs::Unnamed(const std::string& name, const ParameterUse& use) {
  if (const Parameter* known = table_.Find(name)) {
    return table_.Declare(name, *known->conf, use.spec, {});
  }
  std::vector<std::string> names;
  names.reserve(named_.size());
  for (const auto& entry : named_) names.push_back(entry.first);
  for (const Parameter& parameter : table_.parameters()) names.push_back(parameter.name);
  throw BadInput(
      "`share_from` names '{}', which is neither a `param` block nor a parameter of an earlier "
      "layer.{}",
      name, Suggestion(name, names));
}

Parameter& ParameterInputs::Resolve(const ParameterUse& use) {
  const ParamProto& conf = Block(use);
  const ParamProto& owner = Owner(conf);
  const bool unnamed = !owner.share_from().empty();
  std::string name = owner.name().empty() ? use.layer.name() + "." + use.spec.role : owner.name();
  if (use.spec.is_named && &owner == &conf) name = use.spec.role;
  Parameter& parameter =
      unnamed ? Unnamed(owner.share_from(), use)
              : table_.Declare(name, owner, use.spec,
                               use.spec.feature_axis ? use.shares : std::vector<Range>());
  const std::pair user(&use.layer, use.position);
  users_[&parameter].insert(user);
  // Layers that name one parameter share it, as PyTorch's modules do. The first has its settings.
  const bool borrows =
      use.spec.is_named && owners_.try_emplace(&parameter, user).first->second != user;
  if (!unnamed && !borrows && &owner == &conf) {
    const auto& first = owners_.try_emplace(&parameter, user).first->second;
    if (first != user) {
      throw BadInput(
          "its parameter '{}' has the name of one of layer '{}'; rename it, and use `share_from` "
          "if the two are to be tied",
          name, first.first->name());
    }
    parameter.spec = use.spec;
  }
  if (!borrows) parameter.is_statistic = use.is_statistic;
  if (!unnamed && !borrows) table_.Configure(parameter, owner, job_.proto().neuralnet());
  // A parameter's own block wins over the net's `lora`, and so does its layer.
  const bool is_base = job_.proto().neuralnet().has_lora() && !use.spec.is_adapter &&
                       !use.layer.has_frozen() && !parameter.conf->has_frozen();
  if (is_base || use.layer.frozen() || conf.frozen() || parameter.conf->frozen())
    frozen_.insert(&parameter);
  if (borrows || conf.sum_gradients() || parameter.conf->sum_gradients())
    summed_.insert(&parameter);
  return parameter;
}

const Shard& ParameterInputs::LocalShard(const Parameter& parameter) const {
  return parameter.shards.size() == 1 ? parameter.shards[0] : parameter.shards[graph_.scope.worker];
}

Value ParameterInputs::Input(const Shard& shard) {
  const Copy copy(&shard,
                  shard.group.holder == kServers ? graph_.scope.worker : shard.group.holder);
  if (!inputs_.contains(copy)) {
    const int reader = std::exchange(graph_.scope.worker, copy.second);
    inputs_.emplace(copy, graph_.AddNode({InputOf(shard), {}, {}, {}}, {shard.shape}));
    graph_.scope.worker = reader;
  }
  return inputs_.at(copy);
}

Value ParameterInputs::Whole(const Parameter& parameter) {
  std::vector<Value> parts;
  parts.reserve(parameter.shards.size());
  for (const Shard& shard : parameter.shards) parts.push_back(Input(shard));
  const int axis = parameter.layout.feature_axis.value_or(0);
  const Value stored = Concat(parts, parameter.layout.filters && axis == 1 ? -1 : axis);
  return parameter.layout.filters ? Transpose(stored, ChannelsFirstOrder(stored.rank())) : stored;
}

Value ParameterInputs::Read(const Parameter& parameter, const ParameterUse& use) {
  const ParameterSpec& spec = use.spec;
  const ParameterSpec& layout = parameter.layout;
  const int axis = spec.feature_axis.value_or(0);
  const Range wanted = spec.feature_axis && !use.shares.empty() ? use.shares[graph_.scope.worker]
                                                                : Range{0, spec.shape[axis]};
  if (spec.shape == layout.shape && spec.filters == layout.filters) {
    const bool cut_alike = spec.feature_axis == layout.feature_axis;
    for (const Shard& shard : parameter.shards) {
      if (cut_alike && shard.features == wanted) return Input(shard);
    }
  }
  // A tied parameter that is stored for another use.
  const Value share =
      Slice(Reshape(Whole(parameter), spec.shape), axis, wanted.first, wanted.size());
  return spec.filters ? Transpose(share, ChannelsLastOrder(share.rank())) : share;
}

void ParameterInputs::AddSample(const Parameter& parameter, Value sample) {
  const Shard& shard = LocalShard(parameter);
  if (sample.shape() != shard.shape) {
    throw BadInput("the running average '{}' is {}, but its sample is {}", parameter.name,
                   ToString(shard.shape), ToString(sample.shape()));
  }
  const auto [sum, first] = samples_.try_emplace({&shard, graph_.scope.worker}, sample);
  if (!first) sum->second = sum->second + sample;
}

void ParameterInputs::ChooseFrozenTypes() {
  for (const Parameter* parameter : frozen_) {
    std::vector<const LayerProto*> layers;
    for (const auto& user : users_.at(parameter)) layers.push_back(user.first);
    table_.Find(parameter->name)->frozen_type = FrozenType(job_, *parameter, layers);
  }
}

void ParameterInputs::Freeze() {
  table_.Freeze(frozen_);
  const std::vector<int> producers = graph_.Producers();
  for (const auto& [copy, input] : inputs_) {
    graph_.nodes[producers[input.id()]].kind = InputOf(*copy.first);
  }
}

std::vector<Term> ParameterInputs::Scaled(const std::vector<Term>& objective) {
  const Shard& state = table_.DeclareLossScale().shards[0];
  return ScaledObjective(graph_, objective, [&] { return Input(state); });
}

void ParameterInputs::AddGradientOutputs(const std::vector<Term>& objective, int workers) {
  std::map<ValueId, Parameter*> read;
  for (const Parameter& parameter : table_.parameters()) {
    for (const Shard& shard : parameter.shards) {
      for (int worker = 0; worker < workers; ++worker) {
        const auto input = inputs_.find({&shard, worker});
        if (input != inputs_.end()) read[input->second.id()] = table_.Find(parameter.name);
      }
    }
  }
  MarkHiddenMatrices(graph_, read);
  CountLayers(table_);

  std::erase_if(inputs_, [](const auto& input) { return input.first.first->group.frozen; });
  std::vector<ValueId> variables;
  variables.reserve(inputs_.size());
  for (const auto& input : inputs_) variables.push_back(input.second.id());
  const std::vector<std::optional<Value>> found = Differentiate(graph_, objective, variables);
  std::map<Copy, Value> gradients = samples_;
  auto gradient = found.begin();
  for (const auto& input : inputs_) {
    if (const std::optional<Value>& value = *gradient++) gradients.emplace(input.first, *value);
  }

  for (const Parameter& parameter : table_.parameters()) {
    if (IsFrozen(parameter)) continue;
    // As in SINGA, the gradients of tied uses are averaged, unless the job says otherwise.
    const float share =
        summed_.contains(&parameter) ? 1 : 1.0F / std::max<size_t>(1, users_[&parameter].size());
    for (const Shard& shard : parameter.shards) {
      for (int worker = 0; worker < workers; ++worker) {
        if (shard.group.holder != kServers && shard.group.holder != worker) continue;
        graph_.scope = {parameter.name, worker};
        const auto known = gradients.find({&shard, worker});
        // The view makes it this worker's value, wherever it was computed.
        const Value value = known == gradients.end() ? Fill(graph_, shard.shape, 0)
                                                     : StopGradient(known->second) * share;
        graph_.AddOutput(value, GradientLocation(shard));
      }
    }
  }
}

}  // namespace lionet
