#include "job/parse/blocks.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "job/excerpt.h"
#include "job/limits.h"
#include "job/parse/block_syntax.h"
#include "job/parse/formula.h"

namespace lionet {
namespace {

using Block = BlockSyntax::Block;
using Setting = BlockSyntax::Setting;
using Span = BlockSyntax::Span;

// Tokens visited and bytes of values made: text that is never written out takes time too.
constexpr size_t kMaxWork = 8 * kMaxTextBytes;

struct Scope {
  Bindings names;
  const Scope* outer = nullptr;
  int use = kNoUse;
  int depth = 0;
  bool in_strings = false;  // Whether $ counts inside quotes. SINGA's files may have it in a path.
};

bool IsQuoted(std::string_view text) { return text.starts_with('"') || text.starts_with('\''); }

template <typename Map>
std::vector<std::string> Keys(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.emplace_back(entry.first);
  return keys;
}

class Expander {
 public:
  Expander(const TextName& name, const std::string& text, const Bindings& overrides)
      : name_(name), syntax_(name, text), tokens_(syntax_.tokens()), overrides_(overrides) {}

  Expansion Run() {
    if (syntax_.plain()) return {syntax_.text(), {}, {}};
    Write({0, tokens_.size() - 1}, top_);
    StartLine(tokens_.back().line, kNoUse);
    return std::move(out_);
  }

  const Bindings& constants() const { return top_.names; }

 private:
  template <typename... Args>
  [[noreturn]] void Refuse(const Lexeme& token, int use, fmt::format_string<Args...> format,
                           Args&&... args) {
    StartLine(token.line, use);
    throw BadInput("{}: {}", out_.Where(name_, static_cast<int>(out_.lines.size()) - 1),
                   fmt::format(format, std::forward<Args>(args)...));
  }

  // ---- Values.

  void Spend(size_t work, const Lexeme& token) {
    work_ += work;
    if (work_ + syntax_.visited() > kMaxWork || out_.text.size() > kMaxTextBytes) {
      Refuse(token, kNoUse, "with its blocks written out, the job is past the limit of {}",
             FormatBytes(kMaxTextBytes));
    }
  }

  // Throws without a place.
  std::string Lookup(std::string_view name, const Scope& scope) {
    for (const Scope* at = &scope; at != nullptr; at = at->outer) {
      if (const auto found = at->names.find(name); found != at->names.end()) {
        work_ += found->second.size();
        return found->second;
      }
    }
    std::vector<std::string> known;
    for (const Scope* at = &scope; at != nullptr; at = at->outer) {
      for (const auto& entry : at->names) known.push_back(entry.first);
    }
    throw BadInput("${} is no argument here, and no `let` before it gives it a value.{}",
                   Excerpt(name), Suggestion(Excerpt(name), known));
  }

  // The text that takes the place of a $name or $(formula) in `token`.
  std::string Resolve(std::string_view reference, const Lexeme& token, const Scope& scope) {
    Spend(reference.size(), token);
    try {
      if (reference == "$") throw BadInput("a $ needs a name or a (formula); in text, write $$");
      if (!reference.starts_with("$(")) return Lookup(reference.substr(1), scope);
      if (!reference.ends_with(')')) throw BadInput("a '$(' is not closed on its line");
      const std::string_view formula = reference.substr(2, reference.size() - 3);
      for (const Scope* at = &scope; at != nullptr; at = at->outer) {
        if (at->names.contains(formula)) return Lookup(formula, scope);
      }
      return NumberText(
          Evaluate(formula, [&](std::string_view name) { return Lookup(name, scope); }));
    } catch (const Error& error) {
      Refuse(token, scope.use, "{}", error.what());
    }
  }

  double Number(const std::string& text, const Lexeme& token, const Scope& scope) {
    try {
      return Evaluate("value", [&](std::string_view /*name*/) { return text; });
    } catch (const Error&) {
      Refuse(token, scope.use, "{} takes a number, true or false, not {}", token.text,
             Excerpt(text));
    }
  }

  std::string Substitute(const Lexeme& token, const Scope& scope) {
    if (token.kind == Lexeme::kReference) return Resolve(token.text, token, scope);
    Spend(token.text.size(), token);
    if (token.kind != Lexeme::kString || !scope.in_strings) return std::string(token.text);
    std::string text;
    std::string_view rest = token.text;
    for (size_t at = 0; (at = rest.find('$')) != std::string_view::npos;) {
      text += rest.substr(0, at);
      rest.remove_prefix(at);
      const bool doubled = rest.starts_with("$$");
      const size_t length = doubled ? 2 : ReferenceLength(rest);
      const std::string value = doubled ? "$" : Resolve(rest.substr(0, length), token, scope);
      // Protobuf joins strings that stand side by side.
      text += IsQuoted(value) ? fmt::format("{0} {1} {0}", token.text[0], value) : value;
      rest.remove_prefix(length);
    }
    return text += rest;
  }

  std::string ValueText(const Setting& setting, const Scope& scope) {
    const Span value = setting.value.value_or(Span{});
    std::string text;
    for (size_t at = value.first; at < value.end; ++at) {
      if (at > value.first && tokens_[at].spaced) text += ' ';
      text += Substitute(tokens_[at], scope);
    }
    return text;
  }

  // ---- Writing.

  void StartLine(int line, int use) {
    if (!out_.lines.empty()) out_.text += '\n';
    out_.lines.push_back({line, use});
  }

  void Write(Span span, Scope& scope) {
    for (size_t at = span.first; at < span.end;) {
      const std::string_view keyword = syntax_.Keyword(at);
      if (keyword.empty()) {
        WriteToken(at++, scope);
      } else if (keyword == "let") {
        Let(syntax_.ReadSetting(++at, true), scope);
      } else if (keyword == "if") {
        at = WriteChoice(at, scope);
      } else if (keyword == "use") {
        at = WriteUse(at, scope);
      } else if (scope.use == kNoUse && syntax_.Defines(at)) {
        at = syntax_.blocks().at(tokens_[at + 1].text).body.end + 1;
      } else {
        Refuse(tokens_[at], kNoUse, "a block cannot be defined inside another; is a '}}' missing?");
      }
    }
  }

  void WriteToken(size_t at, const Scope& scope) {
    const Lexeme& token = tokens_[at];
    if (token.text == "layer" && !syntax_.blocks().empty()) CountLayer(at, scope);
    const std::string text = Substitute(token, scope);
    if (out_.lines.empty() || out_.lines.back().line != token.line ||
        out_.lines.back().use != scope.use || after_heading_) {
      StartLine(token.line, scope.use);
    } else if (token.spaced) {
      out_.text += ' ';
    }
    after_heading_ = false;
    out_.text += text;
  }

  void CountLayer(size_t at, const Scope& scope) {
    const size_t value = tokens_[at + 1].text == ":" ? at + 2 : at + 1;
    // Protobuf records one line for a whole list, and a layer's line is what tells its block.
    if (tokens_[value].text == "[" && tokens_[value + 1].text == "{") {
      Refuse(tokens_[at], scope.use,
             "with blocks, write each layer {{ }} by itself, not in a list");
    }
    if (++layers_ > kMaxLayers) {
      Refuse(tokens_[at], scope.use, "the net is past the limit of {} layers", kMaxLayers);
    }
  }

  void Let(const Setting& setting, Scope& scope) {
    const std::string name(setting.name->text);
    const auto given = &scope == &top_ ? overrides_.find(name) : overrides_.end();
    const std::string value = given == overrides_.end() ? ValueText(setting, scope) : given->second;
    if (!scope.names.emplace(name, value).second) {
      Refuse(*setting.name, scope.use, "${} has a value already", Excerpt(name));
    }
  }

  void CheckDepth(const Lexeme& token, const Scope& scope) {
    if (scope.depth >= kMaxNesting) {
      Refuse(token, kNoUse, "`use` and `if` are nested past the limit of {} levels", kMaxNesting);
    }
  }

  // if $condition { ... } else { ... }
  size_t WriteChoice(size_t at, Scope& scope) {
    constexpr std::string_view kForm = "if $name { ... }, or if $(a > b) { ... } else { ... }";
    const Lexeme& condition = tokens_[at + 1];
    if (condition.kind != Lexeme::kReference) Refuse(condition, scope.use, "write {}", kForm);
    CheckDepth(condition, scope);
    const Span yes = syntax_.Braced(at + 2, kForm);
    const bool has_else = tokens_[yes.end + 1].text == "else";
    const Span no = has_else ? syntax_.Braced(yes.end + 2, kForm) : Span{yes.end, yes.end};
    ++scope.depth;
    Write(Number(Substitute(condition, scope), tokens_[at], scope) != 0 ? yes : no, scope);
    --scope.depth;
    return no.end + 1;
  }

  int WriteHeading(const std::string& fields, const Lexeme& token, int parent) {
    if (std::ssize(out_.uses) == kMaxLayers) {
      Refuse(token, parent, "blocks are used more often than the limit of {} times", kMaxLayers);
    }
    const auto use = static_cast<int>(out_.uses.size());
    out_.uses.push_back({parent, token.line, static_cast<int>(out_.lines.size())});
    StartLine(token.line, use);
    out_.text += fmt::format("layer {{{} }}", fields);
    after_heading_ = true;
    return use;
  }

  const Block& FindBlock(const Lexeme& name, const Scope& scope) {
    if (!name_.is_file) Refuse(name, kNoUse, "only the job file can use a block");
    const auto found = syntax_.blocks().find(name.text);
    if (found == syntax_.blocks().end()) {
      Refuse(name, scope.use, "there is no block '{}'.{}", Excerpt(name.text),
             Suggestion(Excerpt(name.text), Keys(syntax_.blocks())));
    }
    if (in_use_.contains(&found->second)) {
      Refuse(name, scope.use, "block '{}' uses itself, which has no end; use `repeat` instead",
             Excerpt(name.text));
    }
    return found->second;
  }

  // use block { name: "x" repeat: 3 argument: value }
  size_t WriteUse(size_t at, const Scope& caller) {
    const Lexeme& name = tokens_[at + 1];
    const Block& block = FindBlock(name, caller);
    CheckDepth(name, caller);
    const Span inside = syntax_.Braced(at + 2, "use block { name: \"x\" argument: value }");
    Scope site{{}, &caller, caller.use, caller.depth, true};
    std::string heading;
    std::map<std::string_view, Setting> given;
    for (size_t next = inside.first; next < inside.end;) {
      const Setting setting = syntax_.ReadSetting(next, true);
      const std::string_view key = setting.name->text;
      if (IsHeadingField(key)) {
        heading += fmt::format(" {}: {}", key, ValueText(setting, site));
        given.emplace(key, setting);
      } else if (key != "repeat" && !block.parameters.contains(key)) {
        const std::string guess = Suggestion(Excerpt(key), Keys(block.parameters));
        Refuse(*setting.name, caller.use, "block '{}' has no argument '{}'.{}", Excerpt(name.text),
               Excerpt(key), guess.empty() ? " It has: " + Join(Keys(block.parameters)) : guess);
      } else if (!given.emplace(key, setting).second) {
        Refuse(*setting.name, caller.use, "{} is set twice. Remove one.", Excerpt(key));
      }
    }
    const auto repeat = given.find("repeat");
    if (repeat == given.end()) {
      WriteBody(block, name, given, site, WriteHeading(heading, name, caller.use));
      return inside.end + 1;
    }
    if (!given.contains("name")) heading += fmt::format(" name: \"{}\"", name.text);
    const int whole = WriteHeading(heading, name, caller.use);
    for (int round = 0, rounds = Rounds(repeat->second, site); round < rounds; ++round) {
      site.names["index"] = std::to_string(round);
      WriteBody(block, name, given, site,
                WriteHeading(fmt::format(" name: \"{}\"", round), name, whole));
    }
    return inside.end + 1;
  }

  int Rounds(const Setting& repeat, const Scope& site) {
    const double rounds = Number(ValueText(repeat, site), *repeat.name, site);
    const bool in_range = rounds >= 0 && rounds <= kMaxLayers;
    if (!in_range || rounds != static_cast<int>(rounds)) {
      Refuse(*repeat.name, site.use, "repeat must be a whole number from 0 to {}, not {}",
             kMaxLayers, NumberText(rounds));
    }
    return static_cast<int>(rounds);
  }

  void WriteBody(const Block& block, const Lexeme& name,
                 const std::map<std::string_view, Setting>& given, const Scope& site, int use) {
    Scope scope{{}, &top_, use, site.depth + 1, true};
    scope.names["input"] = fmt::format("\"{}{}\"", kInputMark, use);
    const auto index = site.names.find("index");
    scope.names["index"] = index == site.names.end() ? "0" : index->second;
    for (const std::string_view parameter : block.order) {
      const auto argument = given.find(parameter);
      const Setting& fallback = block.parameters.at(parameter);
      if (argument == given.end() && !fallback.value) {
        Refuse(name, site.use, "block '{}' needs the argument {}", Excerpt(name.text),
               Excerpt(parameter));
      }
      scope.names.emplace(parameter, argument == given.end() ? ValueText(fallback, scope)
                                                             : ValueText(argument->second, site));
    }
    in_use_.insert(&block);
    Write(block.body, scope);
    in_use_.erase(&block);
  }

  const TextName& name_;
  BlockSyntax syntax_;
  const std::vector<Lexeme>& tokens_;
  const Bindings& overrides_;
  std::set<const Block*> in_use_;
  Scope top_;
  Expansion out_;
  bool after_heading_ = false;
  int layers_ = 0;
  size_t work_ = 0;
};

}  // namespace

std::string Expansion::Where(const TextName& file, int line) const {
  if (lines.empty() || line < 0) return file.At(line);
  const Line& origin = lines[std::min<size_t>(line, lines.size() - 1)];
  std::vector<std::string> callers;
  int last = origin.line;
  for (int use = origin.use; use != kNoUse; use = uses[use].parent) {
    if (uses[use].line == last) continue;
    const auto [caller, own_line] = file.Origin(uses[use].line);
    const bool is_same_file = caller == file.Origin(origin.line).first;
    callers.push_back(is_same_file ? fmt::format("line {}", own_line + 1)
                                   : file.At(uses[use].line));
    last = uses[use].line;
  }
  if (callers.empty()) return file.At(origin.line);
  constexpr size_t kShown = 4;
  if (callers.size() > kShown) {
    callers[kShown - 2] += ", ...";
    callers.erase(callers.begin() + kShown - 1, callers.end() - 1);
  }
  return fmt::format("{} (used at {})", file.At(origin.line), Join(callers, ", from "));
}

Expansion ExpandFile(const TextName& name, const std::string& text, const Bindings& overrides) {
  Expander expander(name, text, overrides);
  Expansion expansion = expander.Run();
  for (const auto& entry : overrides) {
    if (expander.constants().contains(entry.first)) continue;
    throw BadInput("--set: {} has no `let {}` outside its blocks.{}", name.name,
                   Excerpt(entry.first), Suggestion(entry.first, Keys(expander.constants())));
  }
  return expansion;
}

std::string ExpandPatch(const TextName& name, const std::string& text, Bindings& overrides) {
  const Bindings none;
  Expander expander(name, text, none);
  std::string rest = expander.Run().text;
  for (const auto& entry : expander.constants()) overrides[entry.first] = entry.second;
  return rest;
}

}  // namespace lionet
