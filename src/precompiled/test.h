// As job.h here, for the tests.

// clang-format off
#include "precompiled/job.h"  // First, as it starts with config.h.
// clang-format on

#include <gmock/gmock.h>
#include <gtest/gtest.h>
