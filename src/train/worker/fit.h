// Whether a worker's part of a job fits its device, known before anything is allocated.
#pragma once

#include <cstdint>

#include "runtime/devices.h"
#include "train/training_plan.h"

namespace lionet {

// What a process allocates on its device. Both throw if a tensor or a block is larger than
// `largest_allocation`. The first counts gradients, updater state and any server in the process.
// The second counts activations and feeds, without the kernels' scratch.
uint64_t ParameterBytes(const TrainingPlan& plan, int process, uint64_t largest_allocation);
uint64_t BatchBytes(const TrainingPlan& plan, int process, uint64_t largest_allocation,
                    Precision precision);

// Throws if the worker does not fit its share of the device, naming the largest batch size that
// would.
void RequireFit(const TrainingPlan& plan, int worker, const DeviceChoice& choice,
                Precision precision);

}  // namespace lionet
