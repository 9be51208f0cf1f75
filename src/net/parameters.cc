#include "net/parameters.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/fail.h"
#include "base/utf8.h"
#include "lionet/updater.h"
#include "net/lookup.h"
#include "net/loss_scale.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

// Elements that follow each other in the whole parameter, and are `stride` apart in the block.
struct Run {
  int64_t in_whole;
  int64_t in_block;
  int64_t count;
  int64_t stride;
};

// The runs of a shard that lie within a range of its block, in the order of the whole parameter.
std::vector<Run> Runs(const Parameter& parameter, const Shard& shard, Range floats) {
  const Range wanted = shard.Overlap(shard.group, floats);
  std::vector<Run> runs;
  if (wanted.size() <= 0) return runs;
  const auto add = [&](int64_t in_whole, int64_t in_block, int64_t count, int64_t stride) {
    const auto before = [&](int64_t end) {
      return std::min(count, CeilDiv(std::max<int64_t>(0, end - in_block), stride));
    };
    const Range kept{before(wanted.first), before(wanted.end)};
    if (kept.size() == 0) return;
    runs.push_back({in_whole + kept.first, in_block + kept.first * stride, kept.size(), stride});
  };
  const Shape& shape = parameter.layout.shape;
  const int axis = parameter.layout.feature_axis.value_or(0);
  const int64_t taps =
      parameter.layout.filters ? ElementCount({shape.begin() + 2, shape.end()}) : 1;
  if (taps == 1) {
    const int64_t inner = ElementCount({shape.begin() + axis + 1, shape.end()});
    const int64_t row =
        parameter.shards.size() == 1 ? ElementCount(shape) : shard.features.size() * inner;
    for (int64_t i = (wanted.first - shard.offset) / row; shard.offset + i * row < wanted.end;
         ++i) {
      add((i * shape[axis] + shard.features.first) * inner, shard.offset + i * row, row, 1);
    }
    return runs;
  }
  // [F, C, taps] in the whole, [F, taps, C] in the block.
  const int64_t first_filter = axis == 0 ? shard.features.first : 0;
  const Range channels = axis == 1 ? shard.features : Range{0, shape[1]};
  const int64_t row = taps * channels.size();
  for (int64_t f = (wanted.first - shard.offset) / row; shard.offset + f * row < wanted.end; ++f) {
    for (int64_t c = 0; c < channels.size(); ++c) {
      add(((first_filter + f) * shape[1] + channels.first + c) * taps, shard.offset + f * row + c,
          taps, channels.size());
    }
  }
  return runs;
}

// Calls visit(runs, their total count) for each stretch that has no gap in the whole parameter, so
// that a file is read or written in few calls.
void ForEachStretch(std::span<const Run> runs,
                    const std::function<void(std::span<const Run>, int64_t count)>& visit) {
  for (size_t begin = 0, end = 0; begin < runs.size(); begin = end) {
    int64_t count = 0;
    for (; end < runs.size() && runs[end].in_whole == runs[begin].in_whole + count; ++end) {
      count += runs[end].count;
    }
    visit(runs.subspan(begin, end - begin), count);
  }
}

// An initialiser, with the settings and the draws of one parameter.
struct Initialization {
  const Initializer& initializer;
  ParamGenProto conf;
  RandomStream random;
};

Initialization InitializationOf(const Job& job, const Parameter& parameter) {
  const ParameterSpec& spec = parameter.spec;
  const RandomStream random = RandomStream(job.proto().seed()).Fork("init").Fork(parameter.name);
  ParamGenProto conf;
  if (parameter.rule == Parameter::Rule::kLossScale) {
    static const Initializer kFirst = [](const ParamGenProto& /*conf*/, const Shape& /*shape*/,
                                         const RandomStream& /*random*/, std::span<float> values) {
      std::copy_n(kFirstLossScale.begin(), values.size(), values.begin());
    };
    return {kFirst, conf, random};
  }
  if (parameter.init == nullptr) {
    conf.set_value(spec.fan_in > 0 ? std::sqrt(3.0F / spec.fan_in) : spec.fill);
    return {*Registry<Initializer>::Find(spec.fan_in > 0 ? "kUniform" : "kConstant"), conf, random};
  }
  conf = *parameter.init;
  // An initialiser takes axis 0 for the outputs.
  if (spec.inputs_first) {
    conf.set_fan(conf.fan() == ParamGenProto::FAN_IN ? ParamGenProto::FAN_OUT
                                                     : ParamGenProto::FAN_IN);
  }
  return {Lookup<Initializer>(job, *parameter.init, "initialiser"), conf, random};
}

}  // namespace

uint64_t ParameterGroup::Bytes(int64_t count) const { return InfoOf(type).Bytes(count); }

int64_t ParameterGroup::Grain() const {
  const DTypeInfo info = InfoOf(type);
  return static_cast<int64_t>(std::lcm(kAlignment, info.block_bytes) / info.block_bytes *
                              info.block_elements);
}

Range Shard::Overlap(ParameterGroup of, Range floats) const {
  if (of != group) return {};
  return {std::max(floats.first, offset), std::min(floats.end, offset + ElementCount(shape))};
}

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
    Place(parameter.shards.emplace_back(Shard{{holder}, features, shape}));
  };
  if (shares.empty()) add_shard(holder_, {0, spec.shape.at(axis)});
  for (int worker = 0; worker < std::ssize(shares); ++worker) add_shard(worker, shares[worker]);
  return parameter;
}

const Parameter& ParameterTable::DeclareLossScale() {
  if (loss_scale_ != nullptr) return *loss_scale_;
  ParameterSpec spec;
  spec.shape = {std::ssize(kFirstLossScale)};
  Parameter& state = parameters_.emplace_back(
      Parameter{kLossScaleName, &ParamProto::default_instance(), spec, spec, {}});
  state.rule = Parameter::Rule::kLossScale;
  state.is_statistic = true;
  Place(state.shards.emplace_back(Shard{{holder_}, {0, spec.shape[0]}, spec.shape}));
  loss_scale_ = by_name_[state.name] = &state;
  return state;
}

void ParameterTable::Place(Shard& shard) {
  shard.offset = block_sizes_[shard.group];
  block_sizes_[shard.group] += RoundUp(ElementCount(shard.shape), shard.group.Grain());
}

void ParameterTable::Freeze(const std::set<const Parameter*>& frozen) {
  block_sizes_.clear();
  for (Parameter& parameter : parameters_) {
    if (frozen.contains(&parameter)) parameter.rule = Parameter::Rule::kFixed;
    for (Shard& shard : parameter.shards) {
      shard.group.frozen = frozen.contains(&parameter);
      shard.group.type = parameter.frozen_type;
      Place(shard);
    }
  }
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
  if (defaults.has_init() && parameter.spec.fill == 0 && !parameter.spec.is_adapter)
    parameter.init = &defaults.init();
  if (own.has_init()) parameter.init = &own.init();
}

int64_t ParameterTable::BlockSize(ParameterGroup group) const {
  const auto found = block_sizes_.find(group);
  return found == block_sizes_.end() ? 0 : found->second;
}

int64_t ParameterTable::WeightCount() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) {
    if (!parameter.is_statistic) count += ElementCount(parameter.spec.shape);
  }
  return count;
}

void ReadShard(const Parameter& parameter, const Shard& shard, const RangeReader& read,
               int64_t first, std::span<float> floats) {
  const auto scatter = [&](std::span<const Run> runs, int64_t count) {
    if (runs.size() == 1 && runs[0].stride == 1) {
      return read(runs[0].in_whole, floats.subspan(runs[0].in_block - first, count));
    }
    std::vector<float> stretch(count);
    read(runs[0].in_whole, stretch);
    const float* next = stretch.data();
    for (const Run& run : runs) {
      for (int64_t i = 0; i < run.count; ++i)
        floats[run.in_block - first + i * run.stride] = *next++;
    }
  };
  ForEachStretch(Runs(parameter, shard, {first, first + std::ssize(floats)}), scatter);
}

void WriteShard(const Parameter& parameter, const Shard& shard, const RangeWriter& write,
                int64_t first, std::span<const float> floats) {
  const auto gather = [&](std::span<const Run> runs, int64_t count) {
    if (runs.size() == 1 && runs[0].stride == 1) {
      return write(runs[0].in_whole, floats.subspan(runs[0].in_block - first, count));
    }
    std::vector<float> stretch(count);
    float* next = stretch.data();
    for (const Run& run : runs) {
      for (int64_t i = 0; i < run.count; ++i)
        *next++ = floats[run.in_block - first + i * run.stride];
    }
    write(runs[0].in_whole, stretch);
  };
  ForEachStretch(Runs(parameter, shard, {first, first + std::ssize(floats)}), gather);
}

void CopyToBlock(const Parameter& parameter, const Shard& shard, std::span<const float> whole,
                 std::span<float> block) {
  const auto read = [&](int64_t first, std::span<float> values) {
    std::copy_n(&whole[first], values.size(), values.begin());
  };
  ReadShard(parameter, shard, read, 0, block);
}

void CopyFromBlock(const Parameter& parameter, const Shard& shard, std::span<const float> block,
                   std::span<float> whole) {
  const auto write = [&](int64_t first, std::span<const float> values) {
    std::ranges::copy(values, &whole[first]);
  };
  WriteShard(parameter, shard, write, 0, block);
}

void Initialize(const Job& job, const Parameter& parameter, std::span<float> values) {
  const Initialization how = InitializationOf(job, parameter);
  try {
    how.initializer(how.conf, parameter.spec.shape, how.random, values);
  } catch (const Error& error) {  // A layer's default never fails.
    throw BadInput("{}: parameter '{}': {}", job.Where(*parameter.init), parameter.name,
                   error.what());
  }
}

RangeReader InitialRanges(const Job& job, const Parameter& parameter) {
  Initialization how = InitializationOf(job, parameter);
  const auto* elementwise = how.initializer.target<ElementwiseInitializer>();
  if (elementwise == nullptr) return {};
  return std::bind_front(elementwise->fill, std::move(how.conf), parameter.spec.shape, how.random);
}

}  // namespace lionet
