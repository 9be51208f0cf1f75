// What the two sides of `lionet selftest` share. The parent never loads a driver. It starts a child
// that does, and another from the next case on whenever one fails, crashes or hangs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/op_cases/cases.h"

namespace lionet::selftest {

struct Settings {
  std::optional<std::string> device;
  std::optional<std::string> precision;
  std::vector<std::string> ops;
  std::optional<int> timeout;
};

// Each of the child's messages is one of these letters, a text, and a zero byte.
inline constexpr char kOpened = 'O';  // First, with the device's report.
inline constexpr char kPassed = 'P';  // Then one of these two a case, the second with the reason.
inline constexpr char kFailed = 'F';

// The child's work. Its messages go to the descriptor `channel`, as a driver may print to the usual
// ones. Returns its exit status.
int RunCases(const Settings& settings, std::span<const OpCase* const> cases, int channel);

}  // namespace lionet::selftest
