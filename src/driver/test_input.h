// A job whose test reads other files than its own, as for `lionet test --input`.
#pragma once

#include "job/job.h"
#include "lionet/run.h"

namespace lionet {

// Its test takes each sample of `data` once, through the layers that the job has for a test, else
// for validation, else for training.
Job WithTestData(const Job& job, const TestData& data);

}  // namespace lionet
