// The precision in which a job's workers compute.
#pragma once

#include <optional>

#include "driver/saved.h"
#include "lionet/run.h"
#include "runtime/backend.h"

namespace lionet {

// --precision, else the job's. A run whose facts have a precision stays with that, unless it is
// given another by name. Nothing leaves it to each device, as DefaultPrecision does, so that the
// driver need not see the devices, and they need not be alike.
std::optional<Precision> ChoosePrecision(const Job& job, const RunOptions& options);
// For work that has no job.
std::optional<Precision> ChoosePrecision(const RunOptions& options);

// The job with its precision among its facts, as far as that is known before the devices open.
// Under `saved` it is the checkpoint's, and a change is printed.
Job WithPrecisionKept(Job job, const RunOptions& options, const Saved* saved);

}  // namespace lionet
