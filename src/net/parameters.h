// A job's parameters, and where each lies in the flat blocks that servers and workers hold.
#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "job/job.h"
#include "lionet/layer.h"

namespace lionet {

// Who holds and updates a block: the servers, or else the worker of that rank.
inline constexpr int kServers = -1;

// A whole parameter, or one worker's features of it.
struct Shard {
  int holder = kServers;
  Range features;      // Along `layout.feature_axis`, if it is split.
  Shape shape;         // As stored: filters are channels-last.
  int64_t offset = 0;  // In floats, in the holder's block.
};

struct Parameter {
  enum class Rule { kFixed, kUpdater, kAverage };

  std::string name;
  const ParamProto* conf = nullptr;  // Its block, over the net's defaults.
  ParameterSpec spec;                // As the layer that owns it asked for it.
  ParameterSpec layout;              // As its first user did, which decides how it is stored.
  std::vector<Shard> shards;
  Rule rule = Rule::kFixed;
  float momentum = 0;                   // Under kAverage.
  const ParamGenProto* init = nullptr;  // Inside the job. Null for the layer's default.
  bool is_statistic = false;            // A running average, even if it is frozen.
};

class ParameterTable {
 public:
  // `holder` gets every parameter that is not split by feature.
  explicit ParameterTable(int holder) : holder_(holder) {}

  // Finds the parameter, or adds it, cut into `shares` along `spec.feature_axis` if there are any.
  Parameter& Declare(const std::string& name, const ParamProto& conf, const ParameterSpec& spec,
                     const std::vector<Range>& shares);

  // Null if there is none of that name.
  Parameter* Find(const std::string& name);
  // Gives the parameter the settings of its owner's block, over the net's defaults.
  void Configure(Parameter& parameter, const ParamProto& own, const NetProto& net);

  const std::deque<Parameter>& parameters() const { return parameters_; }
  // In floats, with the padding that keeps each shard aligned.
  int64_t BlockSize(int holder) const;
  const std::map<int, int64_t>& block_sizes() const { return block_sizes_; }
  // The number of weights, without running averages.
  int64_t WeightCount() const;

 private:
  int holder_;
  std::deque<Parameter> parameters_;
  std::map<std::string, Parameter*> by_name_;
  std::map<std::string, ParamProto> settings_;
  std::map<int, int64_t> block_sizes_;
};

// Between a whole parameter in checkpoint order and the block that holds one of its shards.
void CopyToBlock(const Parameter& parameter, const Shard& shard, std::span<const float> whole,
                 std::span<float> block);
void CopyFromBlock(const Parameter& parameter, const Shard& shard, std::span<const float> block,
                   std::span<float> whole);

// Fills a whole parameter as the job's `init`, or the layer's default, says. With no room in
// `values`, it only checks the settings.
void Initialize(const Job& job, const Parameter& parameter, std::span<float> values);

}  // namespace lionet
