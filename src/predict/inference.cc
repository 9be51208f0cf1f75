#include "predict/inference.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "graph/passes.h"
#include "job/excerpt.h"
#include "job/phases.h"
#include "train/worker/batches.h"

namespace lionet {
namespace {

std::set<uint64_t> OffsetsRead(const Graph& graph, int block) {
  std::set<uint64_t> offsets;
  for (const Node& node : Prune(graph).nodes) {
    const auto* input = node.As<node::Input>();
    if (input != nullptr && input->location.block == block) offsets.insert(input->location.offset);
  }
  return offsets;
}

}  // namespace

Inference::Inference(const Job& job, Phase phase, const std::string& layer, int64_t rows,
                     ParameterTable& table, std::optional<int64_t> tokens)
    : tokens_(tokens) {
  NetPlan plan{phase, rows, {{rows, 0}}, 1, FileStatistics(job)};
  plan.inference = true;
  plan.run_tokens = tokens;
  net_ = BuildNet(job, plan, table);
  for (NetInput& input : net_.inputs) {
    const bool has_ids = IsTextInput(*input.layer) || input.layer->store_conf().has_padding_index();
    if (tokens && has_ids) input.record_size = *tokens;
  }
  const auto summary = std::ranges::find(net_.layers, layer, &LayerSummary::name);
  if (summary == net_.layers.end()) {
    std::vector<std::string> names;
    names.reserve(net_.layers.size());
    for (const LayerSummary& other : net_.layers) names.push_back(other.name);
    throw BadInput("--layer: the net has no layer '{}'.{} `lionet check` lists them.",
                   Excerpt(layer), Suggestion(layer, names));
  }
  const Value output =
      ChannelsFirst({Value(net_.graph, summary->output), summary->channels_last}).value;
  steps_ = summary->steps;
  if (output.size(0) != steps_ * rows) {
    throw BadInput("layer '{}' does not have one row a sample; name another as --layer", layer);
  }
  output_shape_ = summary->shape;
  if (steps_ > 1) output_shape_.insert(output_shape_.begin(), steps_);
  is_sequence_ = summary->is_sequence;
  if (is_sequence_) steps_ = output_shape_[0];
  net_.graph.outputs = {{output.id(), {NetBlock::kRows, 0}}};
  FindFeeds(layer);
}

void Inference::FindFeeds(const std::string& layer) {
  const std::set<uint64_t> offsets = OffsetsRead(net_.graph, NetBlock::kFeed);
  std::set<int> inputs;
  for (const Feed& feed : net_.feeds) {
    if (!offsets.contains(feed.offset)) continue;
    if (feed.field != kValuesField && feed.field != kIdsField) {
      throw BadInput(
          "layer '{}' needs labels, which new data lacks; name an earlier one as --layer", layer);
    }
    feeds_.push_back(feed);
    inputs.insert(feed.input);
  }
  if (inputs.empty()) {
    throw BadInput("layer '{}' reads no input; name another as --layer", layer);
  }
  for (const int input : inputs) inputs_.push_back(net_.inputs[input]);
  for (Feed& feed : feeds_) {
    feed.input = static_cast<int>(std::distance(inputs.begin(), inputs.find(feed.input)));
  }
}

std::set<std::string> Inference::Unused(const ParameterTable& table) const {
  const std::set<uint64_t> offsets = OffsetsRead(net_.graph, NetBlock::kOwnValues);
  std::set<std::string> unused;
  for (const Parameter& parameter : table.parameters()) {
    const Shard& shard = parameter.shards.at(0);
    const auto read = offsets.lower_bound(shard.offset * uint64_t{sizeof(float)});
    const uint64_t end = (shard.offset + ElementCount(shard.shape)) * uint64_t{sizeof(float)};
    if (read == offsets.end() || *read >= end) unused.insert(parameter.name);
  }
  return unused;
}

void Inference::Compile(Device& device, const ParameterBuffers& parameters) {
  Net net = net_;
  const ValueId answer = std::exchange(net.graph.outputs, {}).at(0).value;
  executable_ = lionet::Compile(device, std::move(net),
                                {.parameters = parameters, .outputs = {{"answer", answer}}});
  run_ = executable_.Capture();
}

std::vector<float> Inference::Run(const std::vector<std::span<const float>>& records) {
  const int64_t count = std::ssize(records[0]) / inputs_[0].record_size;
  std::vector<std::byte> bytes(static_cast<size_t>(net_.feed_bytes[0]));
  for (const Feed& feed : feeds_) {
    const auto size = static_cast<size_t>(inputs_[feed.input].record_size);
    for (int64_t row = 0; row < count; ++row) {
      PutRecord(feed, row, rows(),
                records[feed.input].subspan(static_cast<size_t>(row) * size, size), bytes);
    }
  }
  executable_.Feed(bytes);
  run_();
  std::vector<float> by_step = executable_.Read("answer");
  if (is_sequence_ || steps_ == 1) {
    by_step.resize(static_cast<size_t>(count * ElementCount(output_shape_)));
    return by_step;
  }
  const int64_t width = ElementCount(output_shape_) / steps_;
  std::vector<float> outputs;
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t step = 0; step < steps_; ++step) {
      const auto first = by_step.begin() + (step * rows() + row) * width;
      outputs.insert(outputs.end(), first, first + width);
    }
  }
  return outputs;
}

}  // namespace lionet
