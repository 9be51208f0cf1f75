// A job whose test reads other files than its own, as for `lionet test --input`.
#pragma once

#include <functional>
#include <optional>

#include "job/job.h"
#include "lionet/run.h"

namespace lionet {

// Changes `input`, the test's copy of a layer that reads data.
using InputEdit = std::function<void(const LayerProto& layer, LayerProto& input)>;

// The job whose test runs the layers of `tested`, for `steps` batches or else over all their data.
Job WithPhaseAsTest(const Job& job, Phase tested, std::optional<int> steps, const InputEdit& edit);

// Its test takes each sample of `data` once, through the layers that the job has for a test, else
// for validation, else for training.
Job WithTestData(const Job& job, const TestData& data);

}  // namespace lionet
