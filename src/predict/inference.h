// One layer's output for records that the caller gives, computed in this process.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "train/executable.h"

namespace lionet {

class Inference {
 public:
  // The part of the phase's net that leads to `layer`, for `rows` records at a time. Its parameters
  // are added to `table`, whose holder is 0. Throws unless it reads an input, and no labels.
  // `tokens` is the length of its sequences, if that is less than the job's.
  Inference(const Job& job, Phase phase, const std::string& layer, int64_t rows,
            ParameterTable& table, std::optional<int64_t> tokens = std::nullopt);

  const Net& net() const { return net_; }
  int64_t rows() const { return net_.micro_batches[0].rows; }
  // Those that lead to the layer, in the net's order.
  const std::vector<NetInput>& inputs() const { return inputs_; }
  // The output's tokens, or else its time steps, which lie step after step.
  int64_t steps() const { return steps_; }
  bool is_sequence() const { return is_sequence_; }
  std::optional<int64_t> tokens() const { return tokens_; }
  // Of one sample: any time steps, then the layer's shape.
  const Shape& output_shape() const { return output_shape_; }
  // The parameters that the output does not depend on.
  std::set<std::string> Unused(const ParameterTable& table) const;

  void Compile(Device& device, const ParameterBuffers& parameters);
  // Takes up to rows() records for each of inputs(), as many for each. Returns the samples'
  // outputs.
  std::vector<float> Run(const std::vector<std::span<const float>>& records);

 private:
  void FindFeeds(const std::string& layer);

  std::optional<int64_t> tokens_;
  Net net_;                  // Its only output is the layer's.
  std::vector<Feed> feeds_;  // Those that the graph reads, with `input` as a place in `inputs_`.
  std::vector<NetInput> inputs_;
  int64_t steps_ = 1;
  bool is_sequence_ = false;
  Shape output_shape_;

  Executable executable_;
  Action run_;
};

}  // namespace lionet
