// Assertions on the errors that Lionet throws:
//   EXPECT_BAD_INPUT(ReadCheckpoint(path), "step3.safetensors", "cut short");
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "lionet/error.h"

namespace lionet {

// Succeeds if `action` throws an Error of `kind` whose message holds every one of `texts`.
inline testing::AssertionResult ThrowsError(const std::function<void()>& action, Error::Kind kind,
                                            const std::vector<std::string>& texts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.kind() != kind) {
      return testing::AssertionFailure() << "the error is of the other kind: " << message;
    }
    for (const std::string& text : texts) {
      if (message.find(text) == std::string::npos) {
        return testing::AssertionFailure() << "'" << text << "' is not in: " << message;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace lionet

#define EXPECT_BAD_INPUT(statement, ...) \
  EXPECT_TRUE(                           \
      ::lionet::ThrowsError([&] { statement; }, ::lionet::Error::Kind::kBadInput, {__VA_ARGS__}))

#define EXPECT_RUN_FAILED(statement, ...) \
  EXPECT_TRUE(                            \
      ::lionet::ThrowsError([&] { statement; }, ::lionet::Error::Kind::kRunFailed, {__VA_ARGS__}))
