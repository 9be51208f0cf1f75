// Formatted errors: `throw BadInput("{}: label {} is too large", where, label)`.
#pragma once

#include <fmt/core.h>

#include <utility>

#include "lionet/error.h"

namespace lionet {

// A bad job, argument or data file.
template <typename... Args>
Error BadInput(fmt::format_string<Args...> format, Args&&... args) {
  return {Error::Kind::kBadInput, fmt::format(format, std::forward<Args>(args)...)};
}

// A sound request that the machine could not carry out.
template <typename... Args>
Error RunFailed(fmt::format_string<Args...> format, Args&&... args) {
  return {Error::Kind::kRunFailed, fmt::format(format, std::forward<Args>(args)...)};
}

// Inside a `catch`: the exception in hand, whatever its type, as an Error.
Error CurrentError();

}  // namespace lionet
