#include "net/parameters.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/utf8.h"
#include "lionet/updater.h"
#include "net/lookup.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

// Calls copy(index in the whole parameter, index in the block, count) for each run of a shard.
template <typename Copy>
void ForEachRun(const Parameter& parameter, const Shard& shard, const Copy& copy) {
  const Shape& shape = parameter.layout.shape;
  const int axis = parameter.layout.feature_axis.value_or(0);
  const int64_t outer = ElementCount({shape.begin(), shape.begin() + axis});
  const int64_t inner = ElementCount({shape.begin() + axis + 1, shape.end()});
  if (!parameter.layout.filters) {
    const int64_t run = shard.features.size() * inner;
    for (int64_t i = 0; i < outer; ++i) {
      copy((i * shape[axis] + shard.features.first) * inner, shard.offset + i * run, run);
    }
    return;
  }
  // [F, C, taps] in the whole, [F, taps, C] in the block.
  const int64_t taps = ElementCount({shape.begin() + 2, shape.end()});
  const Range filters = axis == 0 ? shard.features : Range{0, shape[0]};
  const Range channels = axis == 1 ? shard.features : Range{0, shape[1]};
  for (int64_t f = 0; f < filters.size(); ++f) {
    for (int64_t c = 0; c < channels.size(); ++c) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        copy(((filters.first + f) * shape[1] + channels.first + c) * taps + tap,
             shard.offset + (f * taps + tap) * channels.size() + c, 1);
      }
    }
  }
}

}  // namespace

Parameter& ParameterTable::Declare(const std::string& name, const ParamProto& conf,
                                   const ParameterSpec& spec, const std::vector<Range>& shares) {
  if (const auto found = by_name_.find(name); found != by_name_.end()) {
    const Shape& known = found->second->layout.shape;
    if (ElementCount(known) != ElementCount(spec.shape)) {
      throw BadInput("it needs parameter '{}' as {}, but another layer or phase has it as {}", name,
                     ToString(spec.shape), ToString(known));
    }
    return *found->second;
  }
  if (name.starts_with("state/") || name == "__metadata__") {
    throw BadInput("checkpoints reserve the parameter name '{}'; choose another", name);
  }
  if (!IsUtf8(name)) {
    throw BadInput("a checkpoint cannot hold its parameter's name; save the job file as UTF-8");
  }
  Parameter& parameter = parameters_.emplace_back(Parameter{name, &conf, spec, spec, {}});
  by_name_[name] = &parameter;
  const int axis = spec.feature_axis.value_or(0);
  const auto add_shard = [&](int holder, Range features) {
    Shape shape = spec.shape;
    shape[axis] = features.size();
    if (spec.filters) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    parameter.shards.push_back({holder, features, shape, block_sizes_[holder]});
    block_sizes_[holder] += RoundUp(ElementCount(shape), kGrain);
  };
  if (shares.empty()) add_shard(holder_, {0, spec.shape.at(axis)});
  for (int worker = 0; worker < std::ssize(shares); ++worker) add_shard(worker, shares[worker]);
  return parameter;
}

Parameter* ParameterTable::Find(const std::string& name) {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

void ParameterTable::Configure(Parameter& parameter, const ParamProto& own, const NetProto& net) {
  const bool is_vector = parameter.spec.shape.size() < 2;
  const ParamProto& of_its_kind = is_vector ? net.bias_defaults() : net.weight_defaults();
  const ParamProto& defaults =
      parameter.is_statistic ? ParamProto::default_instance() : of_its_kind;
  parameter.conf = &own;
  if (defaults.ByteSizeLong() > 0) {
    ParamProto& settings = settings_[parameter.name] = defaults;
    settings.MergeFrom(own);
    parameter.conf = &settings;
  }
  parameter.init = nullptr;
  if (defaults.has_init() && parameter.spec.fill == 0) parameter.init = &defaults.init();
  if (own.has_init()) parameter.init = &own.init();
}

int64_t ParameterTable::BlockSize(int holder) const {
  const auto found = block_sizes_.find(holder);
  return found == block_sizes_.end() ? 0 : found->second;
}

int64_t ParameterTable::WeightCount() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) {
    if (!parameter.is_statistic) count += ElementCount(parameter.spec.shape);
  }
  return count;
}

void CopyToBlock(const Parameter& parameter, const Shard& shard, std::span<const float> whole,
                 std::span<float> block) {
  ForEachRun(parameter, shard, [&](int64_t in_whole, int64_t in_block, int64_t count) {
    std::copy_n(&whole[in_whole], count, &block[in_block]);
  });
}

void CopyFromBlock(const Parameter& parameter, const Shard& shard, std::span<const float> block,
                   std::span<float> whole) {
  ForEachRun(parameter, shard, [&](int64_t in_whole, int64_t in_block, int64_t count) {
    std::copy_n(&block[in_block], count, &whole[in_whole]);
  });
}

void Initialize(const Job& job, const Parameter& parameter, std::span<float> values) {
  const ParameterSpec& spec = parameter.spec;
  const RandomStream random = RandomStream(job.proto().seed()).Fork("init").Fork(parameter.name);
  if (parameter.init == nullptr) {
    ParamGenProto init;
    init.set_value(spec.fan_in > 0 ? std::sqrt(3.0F / spec.fan_in) : spec.fill);
    (*Registry<Initializer>::Find(spec.fan_in > 0 ? "kUniform" : "kConstant"))(init, spec.shape,
                                                                               random, values);
    return;
  }
  const ParamGenProto& init = *parameter.init;
  const auto& initializer = Lookup<Initializer>(job, init, "initialiser");
  // An initialiser takes axis 0 for the outputs.
  ParamGenProto turned = init;
  if (spec.inputs_first) {
    turned.set_fan(init.fan() == ParamGenProto::FAN_IN ? ParamGenProto::FAN_OUT
                                                       : ParamGenProto::FAN_IN);
  }
  try {
    initializer(turned, spec.shape, random, values);
  } catch (const Error& error) {
    throw BadInput("{}: parameter '{}': {}", job.Where(init), parameter.name, error.what());
  }
}

}  // namespace lionet
