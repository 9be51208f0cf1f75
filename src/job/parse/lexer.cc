#include "job/parse/lexer.h"

#include <algorithm>
#include <cctype>

namespace lionet {
namespace {

bool IsInName(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

// "0.5", "1e-5", "lionet.my_conf".
size_t WordLength(std::string_view text) {
  const bool number = std::isdigit(static_cast<unsigned char>(text[0])) != 0 || text[0] == '.';
  size_t end = 1;
  for (; end < text.size(); ++end) {
    const bool exponent_sign = number && (text[end] == '-' || text[end] == '+') &&
                               (text[end - 1] == 'e' || text[end - 1] == 'E');
    if (!IsInName(text[end]) && text[end] != '.' && !exponent_sign) break;
  }
  return end;
}

// One that is never closed ends with its line.
size_t StringLength(std::string_view text) {
  size_t end = 1;
  for (bool escaped = false; end < text.size() && text[end] != '\n'; ++end) {
    if (text[end] == text[0] && !escaped) return end + 1;
    escaped = !escaped && text[end] == '\\';
  }
  return end;
}

Lexeme First(std::string_view text) {
  const auto token = [&](Lexeme::Kind kind, size_t length) {
    return Lexeme{.text = text.substr(0, length), .kind = kind};
  };
  if (text[0] == '"' || text[0] == '\'') return token(Lexeme::kString, StringLength(text));
  if (text[0] == '$') return token(Lexeme::kReference, ReferenceLength(text));
  if (IsInName(text[0]) || text[0] == '.') return token(Lexeme::kWord, WordLength(text));
  return token(Lexeme::kSign, 1);
}

}  // namespace

size_t ReferenceLength(std::string_view text) {
  if (!text.starts_with("$(")) {
    return std::find_if_not(text.begin() + 1, text.end(), IsInName) - text.begin();
  }
  size_t end = 1;
  for (int depth = 0; end < text.size() && text[end] != '\n'; ++end) {
    if (text[end] == '(') ++depth;
    if (text[end] == ')' && --depth == 0) return end + 1;
  }
  return end;
}

std::vector<Lexeme> Lex(std::string_view text) {
  std::vector<Lexeme> tokens;
  int line = 0;
  bool spaced = true;
  while (!text.empty()) {
    size_t length = 1;
    if (text[0] == '#') {
      length = std::min(text.find('\n'), text.size());
    } else if (std::isspace(static_cast<unsigned char>(text[0])) != 0) {
      if (text[0] == '\n') ++line;
      spaced = true;
    } else {
      Lexeme& token = tokens.emplace_back(First(text));
      token.line = line;
      token.spaced = spaced;
      spaced = false;
      length = token.text.size();
    }
    text.remove_prefix(length);
  }
  tokens.push_back({.text = {}, .line = line});
  return tokens;
}

}  // namespace lionet
