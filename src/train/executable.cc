#include "train/executable.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "train/weight_layout.h"

namespace lionet {

BlockWindow ValuesOf(const ParameterUnit& unit, int number) {
  return {{NetBlock::Of(unit.group), static_cast<uint64_t>(unit.bytes.first)},
          static_cast<uint64_t>(unit.bytes.size()),
          number};
}

BlockWindow GradientOf(const ParameterUnit& unit, int number) {
  return {{NetBlock::kSharedGradients, unit.group.Bytes(unit.floats.first)},
          unit.group.Bytes(unit.floats.size()),
          number};
}

Executable Compile(Device& device, Net net, const Executable::Options& options) {
  constexpr int kNamedOutputs = NetBlock::kCount;  // One more block.
  std::map<std::string, Buffer> outputs;
  uint64_t output_bytes = 0;
  for (const auto& [name, value] : options.outputs) {
    net.graph.outputs.push_back({value, {kNamedOutputs, output_bytes}});
    outputs[name] = {nullptr, output_bytes, net.graph.types[value].bytes()};
    output_bytes += RoundUp(outputs[name].size, kAlignment);
  }

  Executable executable;
  executable.device_ = &device;
  Blocks& blocks = executable.blocks_;
  blocks.resize(kNamedOutputs + 1);
  blocks[NetBlock::kSharedValues] = options.parameters.shared;
  blocks[NetBlock::kOwnValues] = options.parameters.own;
  for (const auto& [group, buffer] : options.parameters.frozen)
    blocks[NetBlock::Of(group)] = buffer;
  blocks[NetBlock::kFeed] = device.Allocate(net.feed_bytes[options.worker], "the inputs");
  blocks[NetBlock::kMetrics] = device.Allocate(net.metric_floats * sizeof(float));
  blocks[NetBlock::kState] = device.Allocate(net.state_bytes);
  blocks[NetBlock::kRows] = device.Allocate(net.output_floats * sizeof(float));
  blocks[kNamedOutputs] = device.Allocate(output_bytes);
  for (const auto& [name, place] : outputs) {
    executable.outputs_[name] = blocks[kNamedOutputs].View(place.offset, place.size);
  }
  if (const WeightLayout* layout = options.parameters.layout) layout->Relocate(net.graph);
  executable.program_ = std::make_unique<Program>(
      device, std::move(net.graph),
      CompileOptions{.worker = options.worker,
                     .arena = options.arena,
                     .streaming = {options.parameters.fetched, options.sent}});
  return executable;
}

Blocks Executable::Bind(const Gradients& gradients) const {
  Blocks blocks = blocks_;
  blocks[NetBlock::kSharedGradients] = gradients.shared;
  blocks[NetBlock::kOwnGradients] = gradients.own;
  return blocks;
}

void Executable::Feed(std::span<const std::byte> bytes) const {
  const auto size = std::min<uint64_t>(bytes.size(), feed().size);
  device_->backend().Upload(bytes.first(size), feed().View(0, size));
}

Action Executable::Capture(Hooks hooks, const Gradients& gradients) const {
  return lionet::Capture(*device_, *program_, Bind(gradients), std::move(hooks));
}

std::vector<float> Executable::Read(const std::string& output) const {
  return device_->Read(outputs_.at(output));
}

std::vector<KernelTime> Executable::Profile(const Gradients& gradients) const {
  return program_->Profile(Bind(gradients));
}

}  // namespace lionet
