// For the job's `debug`: how large each layer's output is, and the objective's gradient by it.
//
// A program of its own computes a step's first micro-batch once more, and writes nothing but the
// sizes. So training keeps its fused kernels, and its bits.
#pragma once

#include "comm/messages.pb.h"
#include "train/executable.h"
#include "train/worker/batches.h"

namespace lionet {

class LayerProbe {
 public:
  // Worker 0, and the others of its group if they share its layers. Those run it at the same step.
  static bool RunsOn(const TrainingPlan& plan, int worker);

  LayerProbe(Device& device, const ParameterBuffers& parameters, Hooks hooks, const Pass& pass,
             const Parameter* loss_scale);

  // With the parameters as they are now. Only worker 0 gets the sizes.
  wire::LayerSizes Run(const Batches& batches, const BatchPlace& place);

 private:
  Pass pass_;
  wire::LayerSizes names_;
  Executable executable_;
  Action run_;
};

}  // namespace lionet
