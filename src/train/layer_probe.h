// For the job's `debug`: how large each layer's output is, and the objective's gradient by it.
//
// A program of its own computes a step's first piece once more, and writes nothing but the sizes.
// So training keeps its fused kernels, and its bits.
#pragma once

#include <functional>
#include <vector>

#include "train/batches.h"
#include "train/exchange.h"

namespace lionet {

class LayerProbe {
 public:
  // Worker 0, and the others of its group if they share its layers. Those run it at the same step.
  static bool RunsOn(const Model& model, int worker);

  LayerProbe(Device& device, Exchange& exchange, Buffer own_values, const Pass& pass);
  LayerProbe(const LayerProbe&) = delete;
  LayerProbe& operator=(const LayerProbe&) = delete;

  // With the parameters as they are now. Only worker 0 gets the sizes.
  wire::LayerSizes Run(const Batches& batches, const BatchPlace& place);

 private:
  Device& device_;
  Pass pass_;
  wire::LayerSizes names_;
  Program program_;
  Blocks blocks_;
  std::function<void()> run_;
};

}  // namespace lionet
