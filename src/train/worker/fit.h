// Whether a worker's part of a job fits its device, known before anything is allocated.
#pragma once

#include <cstdint>

#include "runtime/devices.h"
#include "train/training_plan.h"

namespace lionet {

struct MemoryNeed {
  uint64_t parameter_bytes = 0;  // With gradients, updater state and any hosted server.
  uint64_t batch_bytes = 0;      // Activations and feeds, without the kernels' scratch.

  uint64_t total() const { return parameter_bytes + batch_bytes; }
};

// Throws if a tensor or block is larger than `largest_allocation`.
MemoryNeed WorkerMemory(const TrainingPlan& plan, int worker, uint64_t largest_allocation,
                        Precision precision = Precision::kFp32);

// Throws if the worker does not fit its share of the device, naming the largest batch size that
// would.
void RequireFit(const TrainingPlan& plan, int worker, const DeviceChoice& choice,
                Precision precision);

}  // namespace lionet
