// Turns an error of protobuf's text parser into one that a job's author can act on.
#pragma once

#include <google/protobuf/descriptor.h>

#include <string>
#include <vector>

namespace lionet {

struct SyntaxError {
  int line = -1;  // From 0, like `column`.
  int column = 0;
  std::string message;
};

struct Token {
  std::string text;  // Empty at the end of the input.
  int line = 0;
  bool is_word = false;
};

// `tokens` run from the start of the text to the one that the parser stopped at. The result may
// have an earlier line: the parser notices a wrong name only at the token after it.
SyntaxError Explain(const SyntaxError& error, const std::vector<Token>& tokens,
                    const google::protobuf::Descriptor& root);

}  // namespace lionet
