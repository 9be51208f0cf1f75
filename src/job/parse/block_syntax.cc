#include "job/parse/block_syntax.h"

#include <algorithm>
#include <array>

#include "job/excerpt.h"
#include "job/limits.h"

namespace lionet {

bool IsHeadingField(std::string_view name) {
  constexpr std::array<std::string_view, 7> kFields = {
      "name", "srclayers", "include", "exclude", "frozen", "partition_dim", "unroll_len"};
  return std::ranges::count(kFields, name) > 0;
}

BlockSyntax::BlockSyntax(const TextName& name, const std::string& text)
    : name_(name), text_(PlainText(name, text)), tokens_(Lex(text_)) {
  int layers = 0;
  for (size_t at = 0; at + 1 < tokens_.size(); ++at) {
    plain_ = plain_ && Keyword(at).empty() && tokens_[at].kind != Lexeme::kReference;
    // Each costs protobuf's parser a kilobyte, so they are counted before it runs.
    if (tokens_[at].text == "layer" && ++layers > kMaxLayers) {
      Refuse(tokens_[at], "the net is past the limit of {} layers", kMaxLayers);
    }
    if (Keyword(at) == "block") at = Define(at) - 1;
  }
}

// None of these forms is protobuf's, unless the first word is a value.
std::string_view BlockSyntax::Keyword(size_t at) const {
  const std::string_view word = tokens_[at].text;
  if (tokens_[at].kind != Lexeme::kWord || (at > 0 && tokens_[at - 1].text == ":")) return {};
  const Lexeme& next = tokens_[at + 1];
  if (word == "if") return next.kind != Lexeme::kSign || next.text == "(" ? word : "";
  const bool takes_name = word == "block" || word == "use" || word == "let";
  return takes_name && next.kind == Lexeme::kWord ? word : "";
}

BlockSyntax::Span BlockSyntax::Inside(size_t at) {
  const std::string_view opening = tokens_[at].text;
  const std::string_view closing = opening == "[" ? "]" : "}";
  int depth = 0;
  for (size_t end = at; end < tokens_.size(); ++end) {
    if (tokens_[end].text == opening) ++depth;
    if (tokens_[end].text != closing || --depth > 0) continue;
    visited_ += end - at;
    return {at + 1, end};
  }
  Refuse(tokens_[at], "this '{}' is never closed. Add the missing '{}'.", opening, closing);
}

BlockSyntax::Span BlockSyntax::Braced(size_t at, std::string_view form) {
  if (tokens_[at].text == "{") return Inside(at);
  Refuse(tokens_[at - 1], "expected '{{', not '{}'. Write {}", Excerpt(tokens_[at].text), form);
}

BlockSyntax::Setting BlockSyntax::ReadSetting(size_t& at, bool needs_value) {
  Setting setting{&tokens_[at], std::nullopt};
  const std::string name = Excerpt(setting.name->text);
  if (setting.name->kind != Lexeme::kWord) {
    Refuse(*setting.name, "expected a name, not '{}'", name);
  }
  const bool colon = tokens_[++at].text == ":";
  if (colon || tokens_[at].text == "{") {
    const size_t first = colon ? at + 1 : at;
    at = ValueEnd(first, name);
    setting.value = {first, at};
  } else if (needs_value || tokens_[at].text == "=") {
    Refuse(*setting.name, "expected ':' after {0}. Write {0}: value", name);
  }
  if (tokens_[at].text == "," || tokens_[at].text == ";") ++at;
  return setting;
}

size_t BlockSyntax::ValueEnd(size_t at, const std::string& name) {
  if (tokens_[at].text == "{" || tokens_[at].text == "[") return Inside(at).end + 1;
  if (tokens_[at].text == "-") ++at;
  if (tokens_[at].kind == Lexeme::kWord) return at + 1;
  const size_t first = at;
  while (tokens_[at].kind == Lexeme::kString || tokens_[at].kind == Lexeme::kReference) ++at;
  if (at == first) {
    Refuse(tokens_[at - 1], "{} needs a value, not '{}'; text takes straight quotes (\")", name,
           Excerpt(tokens_[at].text));
  }
  return at;
}

size_t BlockSyntax::Define(size_t at) {
  const Lexeme& name = tokens_[at + 1];
  if (!name_.is_file) Refuse(name, "only the job file can define a block");
  if (blocks_.contains(name.text)) {
    Refuse(name, "there is already a block '{}'", Excerpt(name.text));
  }
  Block& block = blocks_[name.text];
  size_t next = at + 2;
  if (tokens_[next].text == "(") {
    for (++next; tokens_[next].text != ")";) AddParameter(block, ReadSetting(next, false));
    ++next;
  }
  block.body = Braced(next, "block name(a, b: 1) { ... }");
  return block.body.end + 1;
}

bool BlockSyntax::Defines(size_t at) const {
  const auto found = blocks_.find(tokens_[at + 1].text);
  return found != blocks_.end() && found->second.body.first > at;
}

void BlockSyntax::AddParameter(Block& block, const Setting& parameter) const {
  const std::string_view name = parameter.name->text;
  if (IsHeadingField(name) || name == "repeat" || name == "index" || name == "input") {
    Refuse(*parameter.name, "every use has its own '{}'; rename the argument", name);
  }
  if (!block.parameters.emplace(name, parameter).second) {
    Refuse(*parameter.name, "the block has two arguments '{}'", Excerpt(name));
  }
  block.order.push_back(name);
}

}  // namespace lionet
