// As graph.h here, for the folders from job/ on.

// clang-format off
#include "precompiled/graph.h"  // First, as it starts with config.h.
// clang-format on

#include "comm/endpoint.h"
#include "lionet/layer.h"
#include "train/training_plan.h"
