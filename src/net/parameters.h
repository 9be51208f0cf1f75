// A job's parameters, and where each lies in the flat blocks that servers and workers hold.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "job/job.h"
#include "lionet/layer.h"
#include "lionet/random.h"

namespace lionet {

// Who holds and updates a block: the servers, or else the worker of that rank.
inline constexpr int kServers = -1;

// The types in which frozen parameters may lie on a device. All others are float32.
inline constexpr std::array kFrozenTypes = {DType::kFloat32, DType::kBfloat16, DType::kFourBit};

// Parameters that lie together in one flat block.
struct ParameterGroup {
  int holder = kServers;
  // A frozen group has no gradient and no updater state, and never travels: each worker that would
  // have had it from the holder reads or initialises a copy of its own.
  bool frozen = false;
  DType type = DType::kFloat32;  // On the device. Offsets and sizes count numbers, in any type.

  // The bytes that so many of its numbers take.
  uint64_t Bytes(int64_t count) const;
  // The fewest numbers that fill a multiple of kAlignment bytes. Each shard starts on a multiple.
  int64_t Grain() const;
  auto operator<=>(const ParameterGroup&) const = default;
};

// A whole parameter, or one worker's features of it.
struct Shard {
  ParameterGroup group;
  Range features;      // Along `layout.feature_axis`, if it is split.
  Shape shape;         // As stored: filters are channels-last.
  int64_t offset = 0;  // In floats, in the group's block.

  // The part of a range of a group's block that this shard fills. Its size is below 1 if none.
  Range Overlap(ParameterGroup of, Range floats) const;
};

struct Parameter {
  enum class Rule { kFixed, kUpdater, kAverage, kLossScale };

  std::string name;
  const ParamProto* conf = nullptr;  // Its block, over the net's defaults.
  ParameterSpec spec;                // As the layer that owns it asked for it.
  ParameterSpec layout;              // As its first user did, which decides how it is stored.
  std::vector<Shard> shards;
  Rule rule = Rule::kFixed;
  float momentum = 0;                   // Under kAverage.
  const ParamGenProto* init = nullptr;  // Inside the job. Null for the layer's default.
  bool is_statistic = false;            // A running average, even if it is frozen.
  DType frozen_type = DType::kFloat32;  // What `frozen_format` rounds it to, if it is frozen.
  // Its place in the training net: see net/parameter_places.h.
  bool is_hidden_matrix = false;
  int layers_after = 0;
};

class ParameterTable {
 public:
  // `holder` gets every parameter that is not split by feature.
  explicit ParameterTable(int holder) : holder_(holder) {}

  // Finds the parameter, or adds it, cut into `shares` along `spec.feature_axis` if there are any.
  Parameter& Declare(const std::string& name, const ParamProto& conf, const ParameterSpec& spec,
                     const std::vector<Range>& shares);

  // Finds or adds the state of dynamic loss scaling: see net/loss_scale.h.
  const Parameter& DeclareLossScale();
  // Null if it has not been declared.
  const Parameter* loss_scale() const { return loss_scale_; }

  // Null if there is none of that name.
  Parameter* Find(const std::string& name);
  // Gives the parameter the settings of its owner's block, over the net's defaults.
  void Configure(Parameter& parameter, const ParamProto& own, const NetProto& net);
  // Moves these parameters to the frozen groups of their types, and lays out all blocks anew.
  void Freeze(const std::set<const Parameter*>& frozen);

  const std::deque<Parameter>& parameters() const { return parameters_; }
  // In floats, with the padding that keeps each shard aligned.
  int64_t BlockSize(ParameterGroup group) const;
  const std::map<ParameterGroup, int64_t>& block_sizes() const { return block_sizes_; }
  // The number of weights, without running averages.
  int64_t WeightCount() const;

 private:
  void Place(Shard& shard);

  int holder_;
  std::deque<Parameter> parameters_;
  const Parameter* loss_scale_ = nullptr;
  std::map<std::string, Parameter*> by_name_;
  std::map<std::string, ParamProto> settings_;
  std::map<ParameterGroup, int64_t> block_sizes_;
};

// These give or take the elements of a whole parameter from `first` on, in checkpoint order.
using RangeReader = std::function<void(int64_t first, std::span<float> values)>;
using RangeWriter = std::function<void(int64_t first, std::span<const float> values)>;

// Between a parameter and `floats`, which are those of its group's block from `first` on. Only the
// floats that the shard fills are touched.
void ReadShard(const Parameter& parameter, const Shard& shard, const RangeReader& read,
               int64_t first, std::span<float> floats);
void WriteShard(const Parameter& parameter, const Shard& shard, const RangeWriter& write,
                int64_t first, std::span<const float> floats);
// The same for a whole parameter and a whole block in memory.
void CopyToBlock(const Parameter& parameter, const Shard& shard, std::span<const float> whole,
                 std::span<float> block);
void CopyFromBlock(const Parameter& parameter, const Shard& shard, std::span<const float> block,
                   std::span<float> whole);

// Fills a whole parameter as the job's `init`, or the layer's default, says. With no room in
// `values`, it only checks the settings.
void Initialize(const Job& job, const Parameter& parameter, std::span<float> values);

// An initialiser whose every value follows from its index alone, so that each process and thread
// can make just the range that it needs. Such an Initializer has this type as its target.
struct ElementwiseInitializer {
  std::function<void(const ParamGenProto&, const Shape&, const RandomStream&, int64_t first,
                     std::span<float> values)>
      fill;

  void operator()(const ParamGenProto& conf, const Shape& shape, const RandomStream& random,
                  std::span<float> values) const {
    fill(conf, shape, random, 0, values);
  }
};

// Gives any range of what Initialize would. Empty if the initialiser makes only whole parameters.
RangeReader InitialRanges(const Job& job, const Parameter& parameter);

}  // namespace lionet
