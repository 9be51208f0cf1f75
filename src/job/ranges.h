// The values that each field of a job may take, whatever the other fields say.
#pragma once

#include "job/job.h"

namespace lionet {

// Checks the fields that are set in `message` and the blocks inside it, except a net's layers.
// `subject` opens each message: "layer 'conv1': ", or "".
void CheckRanges(const Job& job, const google::protobuf::Message& message,
                 const std::string& subject);

}  // namespace lionet
