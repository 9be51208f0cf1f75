// A net compiled for one device, with its memory in place. Training, evaluation, the probes and
// prediction all run their nets through it, and it alone gives a net's blocks their buffers.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "net/net.h"
#include "runtime/program.h"
#include "train/buckets.h"

namespace lionet {

class WeightLayout;

// Where a unit's values and its gradient lie in a net's blocks. Both get its number as their id.
BlockWindow ValuesOf(const ParameterUnit& unit, int number = 0);
BlockWindow GradientOf(const ParameterUnit& unit, int number = 0);

// A worker's parameters: those that the servers hold and its own, and the frozen groups of both.
struct ParameterBuffers {
  Buffer shared{};
  Buffer own{};
  std::map<ParameterGroup, Buffer> frozen{};
  const WeightLayout* layout = nullptr;  // Of one of those, unless it is plain floats.
  std::vector<BlockWindow> fetched{};    // Those that it holds only while it uses them.
};

// Laid out as the trained parameters are.
struct Gradients {
  Buffer shared{};
  Buffer own{};
};

class Executable {
 public:
  struct Options {
    ParameterBuffers parameters;
    int worker = 0;                            // Whose part of the net it is.
    std::shared_ptr<Arena> arena = nullptr;    // As for a Program.
    std::map<std::string, ValueId> outputs{};  // Values to give besides the graph's own outputs.
    std::vector<Streaming::Sent> sent{};       // The gradients that it holds only until they leave.
  };

  // The inputs and outputs that it has allocated: see NetBlock.
  Buffer feed() const { return blocks_[NetBlock::kFeed]; }
  Buffer metrics() const { return blocks_[NetBlock::kMetrics]; }
  Buffer state() const { return blocks_[NetBlock::kState]; }
  Buffer rows() const { return blocks_[NetBlock::kRows]; }

  // Uploads the feed, or its start. Bytes past its end are left out.
  void Feed(std::span<const std::byte> bytes) const;
  // What runs it, and leaves any gradients there. It is valid for as long as the executable lasts.
  Action Capture(Hooks hooks = {}, const Gradients& gradients = {}) const;
  // One of Options::outputs, after a run. It is zeros if another worker computes it.
  std::vector<float> Read(const std::string& output) const;

  // Positions for hooks: after the last instruction, around those that touch a window, and those of
  // the stays.
  size_t end() const { return program_->size(); }
  Program::Span Uses(const BlockWindow& window) const {
    return program_->Uses(window.at, window.bytes);
  }
  std::vector<std::pair<Stay, Buffer>> Stays() const { return program_->Stays(); }

  std::vector<KernelTime> Profile(const Gradients& gradients) const;

 private:
  friend Executable Compile(Device& device, Net net, const Options& options);
  Blocks Bind(const Gradients& gradients) const;

  Device* device_ = nullptr;
  std::unique_ptr<Program> program_;
  Blocks blocks_;
  std::map<std::string, Buffer> outputs_;
};

Executable Compile(Device& device, Net net, const Executable::Options& options);

}  // namespace lionet
