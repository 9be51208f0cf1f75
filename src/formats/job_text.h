// A job as a person would write it: a block that fits stands on one line.
#pragma once

#include <string>

#include "lionet/job.pb.h"

namespace lionet {

// Every string is escaped, so that it reads back as it is, even under a `let`.
std::string JobText(const JobProto& job);

}  // namespace lionet
