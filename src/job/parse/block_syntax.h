// Reads the forms that a job may have beyond protobuf's text: `block`, `use`, `let` and `if`, with
// their settings. It gives them no meaning; blocks.h writes them out.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "job/parse/lexer.h"
#include "job/parse/text_format.h"

namespace lionet {

// Whether a use can say it besides its arguments and `repeat`. All such are fields of a layer.
bool IsHeadingField(std::string_view name);

// Each `at` is the index of a token. What is malformed throws, with its line.
class BlockSyntax {
 public:
  // Tokens, from `first` up to `end`.
  struct Span {
    size_t first = 0;
    size_t end = 0;
  };

  // `name: value`, or a parameter without a default.
  struct Setting {
    const Lexeme* name = nullptr;
    std::optional<Span> value;
  };

  struct Block {
    std::map<std::string_view, Setting> parameters;
    std::vector<std::string_view> order;  // A default may use the parameters before it.
    Span body;
  };

  // Finds the text's blocks.
  BlockSyntax(const TextName& name, const std::string& text);
  BlockSyntax(const BlockSyntax&) = delete;  // The tokens point into the text.
  BlockSyntax& operator=(const BlockSyntax&) = delete;

  const std::string& text() const { return text_; }
  const std::vector<Lexeme>& tokens() const { return tokens_; }
  const std::map<std::string_view, Block>& blocks() const { return blocks_; }
  // Whether it is all protobuf's own.
  bool plain() const { return plain_; }
  // How many tokens it has passed in looking for closing brackets.
  size_t visited() const { return visited_; }

  // The word that opens one of those forms here, or "".
  std::string_view Keyword(size_t at) const;
  // Whether this `block` is the one that defines its name.
  bool Defines(size_t at) const;
  // What lies between the { here and its partner. `form` is how to write it, if there is none.
  Span Braced(size_t at, std::string_view form);
  // Moves `at` past the setting, and past a comma after it.
  Setting ReadSetting(size_t& at, bool needs_value);

 private:
  template <typename... Args>
  [[noreturn]] void Refuse(const Lexeme& token, fmt::format_string<Args...> format,
                           Args&&... args) const {
    throw BadInput("{}: {}", name_.At(token.line),
                   fmt::format(format, std::forward<Args>(args)...));
  }
  // Of a { or a [.
  Span Inside(size_t at);
  size_t ValueEnd(size_t at, const std::string& name);
  // Notes the block, and returns where it ends.
  size_t Define(size_t at);
  void AddParameter(Block& block, const Setting& parameter) const;

  const TextName& name_;
  std::string text_;
  std::vector<Lexeme> tokens_;
  std::map<std::string_view, Block> blocks_;
  bool plain_ = true;
  size_t visited_ = 0;
};

}  // namespace lionet
