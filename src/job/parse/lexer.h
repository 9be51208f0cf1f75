// Cuts a job's text into tokens, for writing out its blocks. It refuses nothing: whatever is wrong
// with the text reaches protobuf's parser as it was typed.
#pragma once

#include <string_view>
#include <vector>

namespace lionet {

struct Lexeme {
  enum Kind : char {
    kWord,       // A name or a number.
    kString,     // With its quotes.
    kReference,  // $name or $(formula).
    kSign,       // Any other byte.
  };

  std::string_view text;
  int line = 0;  // From 0.
  Kind kind = kSign;
  bool spaced = false;  // Whether a space, comment or line end comes before it.
};

// Without the comments. An empty token ends the list.
std::vector<Lexeme> Lex(std::string_view text);

// The length of the $name or $(formula) that `text` starts with; 1 if no name follows the $.
size_t ReferenceLength(std::string_view text);

}  // namespace lionet
