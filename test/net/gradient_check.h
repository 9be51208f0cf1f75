// Checks the gradients of a job's training net against finite differences of its objective:
//   EXPECT_TRUE(GradientsMatch("neuralnet { ... }", {.device = "opencl"}));
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>

namespace lionet {

struct GradientCheckOptions {
  std::string device = "cpu";
  // Whether inputs are read from the job's files. If not, they are random, and need no `path`.
  bool files = false;
  // For each tied parameter, how many layers use it: its gradient is the mean of theirs.
  std::map<std::string, int> uses = {};
};

// Gives every trained parameter random values, and checks each of its elements on one batch, with
// four runs of the net or more: keep nets to a few hundred weights. The job needs no updater.
testing::AssertionResult GradientsMatch(const std::string& job_text,
                                        const GradientCheckOptions& options = {});

}  // namespace lionet
