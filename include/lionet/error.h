// The one exception type that Lionet throws.
#pragma once

#include <stdexcept>
#include <string>

namespace lionet {

// `what()` is a whole message for the user: where the fault is, the values, and what to change.
class Error : public std::runtime_error {
 public:
  // The values are the exit status of the `lionet` command.
  enum class Kind { kRunFailed = 1, kBadInput = 2 };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace lionet
