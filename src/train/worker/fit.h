// Whether a worker's part of a job fits its device, known before anything is allocated.
#pragma once

#include <cstdint>

#include "runtime/devices.h"
#include "train/training_plan.h"

namespace lionet {

// What a process allocates on its device, apart from the kernels' scratch.
struct Footprint {
  uint64_t parameters = 0;  // With their gradients and updater state.
  uint64_t batch = 0;       // Activations and feeds.
};

// That of the process's worker, from a dry run of the code that allocates it. Throws if a tensor or
// a block is larger than the device's largest allocation.
Footprint WorkerFootprint(const TrainingPlan& plan, int process, const DeviceInfo& real,
                          Precision precision);

// Throws if the worker does not fit its share of the device, naming the micro-batch, the
// `recompute` and the batch size with which it would.
void RequireFit(const TrainingPlan& plan, int worker, const DeviceChoice& choice,
                Precision precision);

}  // namespace lionet
