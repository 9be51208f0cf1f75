// Replays a step that has diverged, with a probe on each value that leaves a layer.
#pragma once

#include <optional>

#include "comm/messages.pb.h"
#include "train/executable.h"
#include "train/worker/batches.h"

namespace lionet {

// The first such value of any of the passes that is NaN or infinite. It changes no parameter.
std::optional<wire::Finding> Diagnose(Device& device, const ParameterBuffers& parameters,
                                      const Hooks& hooks, const Batches& batches,
                                      const std::vector<Pass>& passes, const BatchPlace& place);

}  // namespace lionet
