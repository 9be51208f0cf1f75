#include "backend/op_check.h"

#include <algorithm>
#include <limits>

#include "backend/op_reference.h"
#include "base/fail.h"
#include "runtime/op_cases/runner.h"

namespace lionet {
namespace {

bool Agrees(double actual, const Estimate& expected) {
  if (std::isnan(expected.value)) return std::isnan(actual);
  // A device may flush subnormal numbers to zero.
  return actual == expected.value ||
         std::abs(actual - expected.value) <= expected.error + std::numeric_limits<float>::min();
}

// Empty if all is well.
std::string Differences(const std::vector<HostTensor>& actual,
                        const std::vector<std::vector<Estimate>>& expected) {
  constexpr int kShown = 4;
  std::string text;
  for (size_t output = 0; output < expected.size(); ++output) {
    const std::vector<double>& values = actual.at(output).values;
    int wrong = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const Estimate& estimate = expected[output].at(i);
      if (Agrees(values[i], estimate) || ++wrong > kShown) continue;
      text += fmt::format("\n  output {}, element {}: {:.9g}, not {:.9g} +- {:.2g}", output, i,
                          values[i], estimate.value, estimate.error);
    }
    if (wrong > kShown) text += fmt::format("\n  {} of its {} are wrong", wrong, values.size());
  }
  return text;
}

bool SameBits(const HostTensor& a, const HostTensor& b) {
  return std::ranges::equal(std::as_bytes(std::span(a.values)), std::as_bytes(std::span(b.values)));
}

}  // namespace

testing::AssertionResult MatchesReference(Backend& backend, const OpCase& op_case,
                                          const CheckOptions& options) try {
  using Launch = CaseRunner::Launch;
  const auto expected = Reference(op_case.op, op_case.MakeInputs(), options.precision);
  CaseRunner runner(backend, op_case);
  std::vector<HostTensor> first;
  for (const auto& [run, launch] : {std::pair("first run", Launch::kDirect),
                                    {"second run", Launch::kDirect},
                                    {"captured run", Launch::kCaptured}}) {
    const std::vector<HostTensor> outputs = runner.Run(launch);
    if (first.empty()) first = outputs;
    std::string faults = Differences(outputs, expected);
    if (options.repeats && !std::ranges::equal(outputs, first, SameBits)) {
      faults += "\n  the bits are not those of the first run";
    }
    if (!faults.empty()) {
      return testing::AssertionFailure() << op_case.Title() << " by " << runner.implementation()
                                         << ", " << run << ":" << faults;
    }
  }
  return testing::AssertionSuccess();
} catch (const Error& error) {
  return testing::AssertionFailure() << op_case.Title() << " threw: " << error.what();
}

}  // namespace lionet
