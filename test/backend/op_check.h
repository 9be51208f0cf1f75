// Checks an op case on a back end against the float64 reference.
#pragma once

#include <gtest/gtest.h>

#include "runtime/op_cases/cases.h"

namespace lionet {

struct CheckOptions {
  Precision precision = Precision::kFp32;
  // Whether the back end promises the same bits from each run.
  bool repeats = true;
};

// Runs the case directly, again, and captured: EXPECT_TRUE(MatchesReference(*backend, op_case)).
testing::AssertionResult MatchesReference(Backend& backend, const OpCase& op_case,
                                          const CheckOptions& options = {});

}  // namespace lionet
