// What the two sides of `lionet selftest` share. The parent never loads a driver. It starts a child
// that does, and another from the next case on whenever one fails, crashes or hangs.
#pragma once

#include <string>
#include <vector>

#include "runtime/op_cases/cases.h"

namespace lionet::selftest {

// The child writes its messages to this descriptor, as a driver may print to the usual ones. Each
// is one of these letters, a text, and a zero byte.
inline constexpr int kChannel = 3;
inline constexpr char kOpened = 'O';  // First, with the device's report.
inline constexpr char kPassed = 'P';  // Then one of these two a case, the second with the reason.
inline constexpr char kFailed = 'F';

// The cases of the named ops, or of all if there are none. Throws on an unknown name.
std::vector<const OpCase*> SelectCases(const std::vector<std::string>& ops);

}  // namespace lionet::selftest
