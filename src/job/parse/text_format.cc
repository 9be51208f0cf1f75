#include "job/parse/text_format.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/fail.h"
#include "base/text.h"
#include "job/parse/syntax_error.h"

namespace lionet {
namespace {

namespace pb = google::protobuf;

class FirstError : public pb::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view message) override {
#else
  void AddError(int line, int column, const std::string& message) override {
#endif
    if (error_.message.empty()) error_ = {line, column, std::string(message)};
  }

  const SyntaxError& error() const { return error_; }

 private:
  SyntaxError error_;
};

// The tokens that start before the error, and the one at it.
std::vector<Token> TokensUpTo(const std::string& text, const SyntaxError& error) {
  pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  FirstError ignored;
  pb::io::Tokenizer tokenizer(&stream, &ignored);
  tokenizer.set_comment_style(pb::io::Tokenizer::SH_COMMENT_STYLE);
  tokenizer.set_allow_f_after_float(true);
  std::vector<Token> tokens;
  while (true) {
    const bool more = tokenizer.Next();
    const auto& token = tokenizer.current();
    tokens.push_back({token.text, token.line, token.type == pb::io::Tokenizer::TYPE_IDENTIFIER});
    if (!more || std::pair(token.line, token.end_column) > std::pair(error.line, error.column)) {
      return tokens;
    }
  }
}

}  // namespace

std::pair<std::string, int> TextName::Origin(int line) const {
  const auto next = std::ranges::upper_bound(stretches, line, {}, &Stretch::start);
  if (next == stretches.begin()) return {name, line};
  const Stretch& stretch = *std::prev(next);
  return {stretch.file, stretch.line + line - stretch.start};
}

std::string TextName::At(int line) const {
  if (!is_file || line < 0) return name;
  const auto [file, own_line] = Origin(line);
  return fmt::format("{}:{}", file, own_line + 1);
}

std::string ReadTextFile(const std::string& path, const char* what) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 1 << 14> chunk{};
  // Past the limit ParseText refuses the text, so an endless stream is not read to its end.
  while (file && text.size() <= kMaxTextBytes) {
    file.read(chunk.data(), chunk.size());
    text.append(chunk.data(), static_cast<size_t>(file.gcount()));
  }
  if (!file.is_open() || file.bad()) {
    throw BadInput("{}: cannot read the {}: {}", path, what,
                   std::generic_category().message(errno));
  }
  return text;
}

std::string PlainText(const TextName& name, std::string text) {
  if (text.size() > kMaxTextBytes) {
    throw BadInput("{}: the text is past the limit of {}. Is this the right file?", name.name,
                   FormatBytes(kMaxTextBytes));
  }
  if (text.find('\0') != std::string::npos) {
    throw BadInput("{}: this is UTF-16 or binary, not plain text. Save it as UTF-8.", name.name);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  // Protobuf ends a comment only at a line feed.
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  return text;
}

void ParseText(const TextName& name, std::string text, pb::Message& message,
               pb::TextFormat::ParseInfoTree& lines) {
  ParseText([&](int line) { return name.At(line); }, PlainText(name, std::move(text)), message,
            lines);
}

void ParseText(const std::function<std::string(int)>& place, const std::string& text,
               pb::Message& message, pb::TextFormat::ParseInfoTree& lines) {
  FirstError errors;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.WriteLocationsTo(&lines);
  parser.SetRecursionLimit(kMaxNesting);
  parser.AllowPartialMessage(true);
  if (parser.ParseFromString(text, &message)) return;

  const SyntaxError error =
      Explain(errors.error(), TokensUpTo(text, errors.error()), *message.GetDescriptor());
  throw BadInput("{}: {}", place(error.line), error.message);
}

}  // namespace lionet
