// The part of `lionet check` that gives each process's peak of memory.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/backend.h"
#include "train/training_plan.h"

namespace lionet {

// What a plan cannot tell, and so is measured in this process, which loads the same job and data.
struct MeasuredMemory {
  uint64_t program_bytes = 0;      // The code, the job and its graphs.
  uint64_t driver_peak_bytes = 0;  // The most that loading and checking the job has taken.
  uint64_t data_bytes = 0;
};

// Of this process: "VmRSS" for now, or "VmHWM" for its peak.
uint64_t ResidentBytes(const std::string& field);

void PrintMemory(const TrainingPlan& plan, Precision precision, const MeasuredMemory& measured);

}  // namespace lionet
