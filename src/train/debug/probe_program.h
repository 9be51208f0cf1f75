// Runs a variant of a training net whose only outputs are probes, of one float each. It reads the
// worker's parameters, and changes nothing that training uses.
#pragma once

#include <functional>
#include <vector>

#include "train/exchange/exchange.h"
#include "train/worker/batches.h"

namespace lionet {

// Makes `number` the next output of a probed graph.
void AddProbe(Value number);

class ProbeProgram {
 public:
  // `probed` is made from the graph of the pass's net, and has all workers' nodes.
  ProbeProgram(Device& device, Exchange& exchange, Blocks parameters, const Pass& pass,
               const Graph& probed);
  ProbeProgram(const ProbeProgram&) = delete;
  ProbeProgram& operator=(const ProbeProgram&) = delete;

  // For any pass of that net. Other workers' probes are 0.
  std::vector<float> Run(const Batches& batches, const Pass& pass, const BatchPlace& place);

 private:
  Device& device_;
  Program program_;
  Blocks blocks_;
  std::function<void()> run_;
};

}  // namespace lionet
