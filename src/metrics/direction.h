// Which way is better for each metric.
#pragma once

#include <string_view>

#include "lionet/job.pb.h"

namespace lionet {

// It goes by the name, less any "/<layer>", so it knows a plug-in's "mse" or "top5_error" too.
bool LowerIsBetter(std::string_view metric);
// Of the metric of `keep_best`, for which the job may say so itself.
bool LowerIsBetter(const JobProto& job);

}  // namespace lionet
