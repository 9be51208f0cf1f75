// Runs a graph on the CPU, with each input and each result in a block of its own.
#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "lionet/random.h"
#include "runtime/program.h"
#include "support/devices.h"

namespace lionet {

using Floats2d = std::vector<std::vector<float>>;

inline std::vector<float> UniformFloats(int64_t count, uint64_t seed, float low = -1,
                                        float high = 1) {
  std::vector<float> numbers(count);
  for (int64_t i = 0; i < count; ++i) {
    numbers[i] = low + (high - low) * RandomStream(seed).Uniform(i);
  }
  return numbers;
}

// Blocks that hold these numbers.
inline Blocks UploadBlocks(Device& device, const Floats2d& contents) {
  Blocks blocks;
  for (const std::vector<float>& numbers : contents) {
    blocks.push_back(device.Allocate(numbers.size() * sizeof(float)));
    if (!numbers.empty()) device.backend().Upload(std::as_bytes(std::span(numbers)), blocks.back());
  }
  return blocks;
}

// Runs the graph once, fused or not as it is, on blocks with these contents, and returns what they
// then hold. A block that only outputs use may be left out.
inline Floats2d RunGraph(const Graph& graph, Floats2d contents) {
  for (const auto& [value, location] : graph.outputs) {
    if (std::ssize(contents) <= location.block) contents.resize(location.block + 1);
    std::vector<float>& block = contents[location.block];
    const uint64_t end = (location.offset + graph.types[value].bytes()) / sizeof(float);
    if (block.size() < end) block.resize(end);
  }
  Device device = OpenTestDevice();
  const Blocks blocks = UploadBlocks(device, contents);
  Program program(device, graph, {.fuse = false});
  program.Enqueue(blocks);
  for (size_t i = 0; i < blocks.size(); ++i) contents[i] = device.Read(blocks[i]);
  return contents;
}

// The device memory that a program of the graph takes, apart from its kernels' scratch.
inline uint64_t PlannedBytes(const Graph& graph, uint64_t largest_allocation,
                             Precision precision = Precision::kFp32) {
  Device device = DryRunDevice(AnyDevice(false, largest_allocation), precision);
  const Program program(device, graph);
  return device.allocated_bytes();
}

// A random graph on 6x6 inputs, of element-wise ops, reshapes, layers and gradients. Input i is
// block i, and the outputs are the blocks that follow, or in some cases overwrite an input.
inline constexpr int kRandomGraphInputs = 3;
Graph RandomGraph(uint64_t seed);
Floats2d RandomGraphInputs(uint64_t seed);

}  // namespace lionet
