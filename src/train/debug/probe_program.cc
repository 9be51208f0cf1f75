#include "train/debug/probe_program.h"

#include "graph/passes.h"

namespace lionet {
namespace {

constexpr int kProbes = NetBlock::kCount;  // The block of their results.

}  // namespace

void AddProbe(Value number) {
  Graph& graph = number.graph();
  graph.AddOutput(number, {kProbes, graph.outputs.size() * uint64_t{sizeof(float)}});
}

ProbeProgram::ProbeProgram(Device& device, Exchange& exchange, Blocks parameters, const Pass& pass,
                           const Graph& probed)
    : device_(device),
      program_(device, FuseMaps(Cut(Prune(probed), pass.part))),
      blocks_(std::move(parameters)) {
  blocks_.resize(kProbes + 1);
  blocks_[NetBlock::kFeed] = device.Allocate(pass.net->feed_bytes[pass.part]);
  blocks_[NetBlock::kMetrics] = device.Allocate(pass.net->metric_floats * sizeof(float));
  blocks_[kProbes] = device.Allocate(probed.outputs.size() * sizeof(float));
  run_ = Capture(device, program_, blocks_, exchange.TransferPauses(program_, blocks_));
}

std::vector<float> ProbeProgram::Run(const Batches& batches, const Pass& pass,
                                     const BatchPlace& place) {
  std::vector<std::byte> feed(static_cast<size_t>(blocks_[NetBlock::kFeed].size));
  batches.Fill(pass, place, feed);
  device_.backend().Upload(feed, blocks_[NetBlock::kFeed]);
  run_();
  return device_.Read(blocks_[kProbes]);
}

}  // namespace lionet
