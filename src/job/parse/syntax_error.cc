#include "job/parse/syntax_error.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.pb.h>

#include <span>
#include <string_view>

#include "base/text.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

using google::protobuf::FieldDescriptor;

struct Block {
  const google::protobuf::Descriptor* type;
  std::string name;  // Empty for the top level.
  int line;
};

// Where the parser stood when it failed.
struct Context {
  std::vector<Block> blocks;  // Outermost first.
  std::string name;           // The last word that could name a field; dotted for an extension.
  const FieldDescriptor* field = nullptr;  // The last one that a ':' followed, in this block.
  Token previous;
  Token current;
};

const FieldDescriptor* FindField(const google::protobuf::Descriptor* type, const std::string& name,
                                 bool extension) {
  if (type == nullptr) return nullptr;
  return extension ? type->file()->pool()->FindExtensionByName(name) : type->FindFieldByName(name);
}

Context Retrace(const std::vector<Token>& tokens, const google::protobuf::Descriptor& root) {
  Context at;
  at.blocks.push_back({&root, "", 0});
  at.current = tokens.back();
  bool extension = false;
  for (const Token& token : std::span(tokens).first(tokens.size() - 1)) {
    if (token.is_word && at.previous.text == ".") {
      at.name += "." + token.text;
    } else if (token.is_word) {
      at.name = token.text;
      extension = at.previous.text == "[";
    } else if (token.text == ":") {
      at.field = FindField(at.blocks.back().type, at.name, extension);
    } else if (token.text == "{" || token.text == "<") {
      const FieldDescriptor* field = FindField(at.blocks.back().type, at.name, extension);
      at.blocks.push_back(
          {field == nullptr ? nullptr : field->message_type(), at.name, token.line});
      at.field = nullptr;
    } else if ((token.text == "}" || token.text == ">") && at.blocks.size() > 1) {
      at.name = at.blocks.back().name;  // The next block of a list has no name before it.
      extension = false;
      at.blocks.pop_back();
      at.field = nullptr;
    }
    at.previous = token;
  }
  return at;
}

std::string Describe(const Block& block) {
  return block.name.empty() ? "at the top level" : fmt::format("in {} {{ }}", block.name);
}

// The nearest blocks below `type` that have the field, each written as "outer { inner { } }".
std::vector<std::string> BlocksWith(const google::protobuf::Descriptor& type,
                                    const std::string& field) {
  struct Path {
    const google::protobuf::Descriptor* type;
    std::string opening, closing;
  };
  constexpr int kDeepest = 4;  // neuralnet, layer, param, init
  std::vector<Path> level = {{&type, "", ""}};
  std::vector<std::string> found;
  for (int depth = 0; depth < kDeepest && found.empty(); ++depth) {
    std::vector<Path> next;
    for (const Path& path : level) {
      for (int i = 0; i < path.type->field_count(); ++i) {
        const FieldDescriptor& child = *path.type->field(i);
        const google::protobuf::Descriptor* inner = child.message_type();
        if (inner == nullptr || child.options().deprecated()) continue;
        next.push_back({inner, path.opening + std::string(child.name()) + " { ",
                        path.closing.empty() ? "}" : path.closing + " }"});
        if (inner->FindFieldByName(field) != nullptr) {
          found.push_back(next.back().opening + next.back().closing);
        }
      }
    }
    level = std::move(next);
  }
  return found;
}

// Looks inside the current block, then around each block that encloses it.
std::string WhereItBelongs(const Context& at) {
  for (auto block = at.blocks.rbegin(); block != at.blocks.rend(); ++block) {
    if (block->type == nullptr) continue;
    if (block->type->FindFieldByName(at.name) != nullptr) {
      return fmt::format(" It belongs {}: is a '}}' missing before it?", Describe(*block));
    }
    if (const auto found = BlocksWith(*block->type, at.name); !found.empty()) {
      return fmt::format(" It belongs in {}.", Join(found, " or "));
    }
  }
  return "";
}

std::string UnknownField(const Context& at) {
  const Block& block = at.blocks.back();
  std::string text = fmt::format("there is no field '{}' {}.", Excerpt(at.name), Describe(block));
  if (block.type->name() == "JobProto" && at.name == "model") {
    return text + " This file is in a format older than SINGA 0.3's, which cannot read it either.";
  }
  std::vector<std::string> names;
  names.reserve(block.type->field_count());
  for (int i = 0; i < block.type->field_count(); ++i) {
    names.emplace_back(block.type->field(i)->name());
  }
  std::erase(names, "facts");  // Only Lionet writes those.
  // A whole word of other names, as "steps" is, is a better clue than a similar spelling, and so is
  // the very name in another block.
  std::vector<std::string> longer = names;
  std::erase_if(longer, [&](const std::string& name) {
    return !name.ends_with("_" + at.name) && !name.starts_with(at.name + "_");
  });
  std::string advice = WhereItBelongs(at);
  if (!longer.empty()) {
    advice = fmt::format(" Did you mean '{}'?", Join(longer, "' or '")) +
             (advice.empty() ? "" : " If not, i" + advice.substr(2));
  } else if (advice.empty()) {
    advice = Suggestion(Excerpt(at.name), names);
  }
  return text + (advice.empty() ? fmt::format(" The fields there are {}.", Join(names)) : advice);
}

std::string UnknownValue(const FieldDescriptor& field, const std::string& value) {
  std::vector<std::string> names;
  names.reserve(field.enum_type()->value_count());
  for (int i = 0; i < field.enum_type()->value_count(); ++i) {
    names.emplace_back(field.enum_type()->value(i)->name());
  }
  std::string advice = Suggestion(Excerpt(value), names);
  if (advice.empty()) advice = fmt::format(" Its values are {}.", Join(names));
  return fmt::format("'{}' is not a value of {}.{}", Excerpt(value), std::string(field.name()),
                     advice);
}

std::string WrongValue(const FieldDescriptor& field, const std::string& value) {
  std::string_view wanted = "a whole number";
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_STRING:
      wanted = "text in straight quotes (\")";
      break;
    case FieldDescriptor::CPPTYPE_ENUM:
      wanted = "a name without quotes";
      break;
    case FieldDescriptor::CPPTYPE_BOOL:
      wanted = "true or false";
      break;
    case FieldDescriptor::CPPTYPE_FLOAT:
    case FieldDescriptor::CPPTYPE_DOUBLE:
      wanted = "a number";
      break;
    case FieldDescriptor::CPPTYPE_UINT32:
    case FieldDescriptor::CPPTYPE_UINT64:
      wanted = "a whole number of at least 0";
      break;
    case FieldDescriptor::CPPTYPE_MESSAGE:
      wanted = "a block in { }";
      break;
    default:
      break;
  }
  return fmt::format("{} takes {}, not {}", std::string(field.name()), wanted,
                     value.empty() ? "the end of the text" : Excerpt(value));
}

// The parser found something other than what the grammar allows next.
SyntaxError Unexpected(const SyntaxError& error, const Context& at) {
  const std::string& found = at.current.text;
  const bool wants_name = error.message.starts_with("Expected identifier");
  const auto here = [&](const std::string& text) { return SyntaxError{error.line, 0, text}; };
  if (found.empty() && at.blocks.size() > 1) {
    return {at.blocks.back().line, 0,
            fmt::format("the '{{' of {} is never closed. Add the missing '}}'.",
                        at.blocks.back().name)};
  }
  if (wants_name && found == "}") return here("this '}' closes nothing. Remove it.");
  if (wants_name && found == "/") return here("a comment starts with '#', not '/'.");
  if (wants_name && at.previous.text == "," && found != "," && at.field != nullptr) {
    const std::string name(at.field->name());
    return here(at.field->is_repeated()
                    ? fmt::format("a list needs brackets: {}: [a, b]", name)
                    : fmt::format("{} takes one value. Write a number with a decimal point and "
                                  "without commas.",
                                  name));
  }
  if (wants_name) return here(fmt::format("expected a field's name, not {}", Excerpt(found)));
  if (at.previous.is_word && (error.message.starts_with("Expected \":\"") ||
                              error.message.starts_with("Expected \"{\""))) {
    const bool block = error.message.starts_with("Expected \"{\"");
    return {at.previous.line, 0,
            fmt::format("expected '{}' after {}, not '{}'. Write {}{}", block ? '{' : ':', at.name,
                        Excerpt(found), at.name, block ? " { field: value }" : ": value")};
  }
  if (at.field != nullptr && !error.message.starts_with("Expected \",\"") &&
      !error.message.starts_with("Expected \"]\"")) {
    return {at.previous.line, 0, WrongValue(*at.field, found)};
  }
  return here(Excerpt(error.message));
}

}  // namespace

SyntaxError Explain(const SyntaxError& error, const std::vector<Token>& tokens,
                    const google::protobuf::Descriptor& root) {
  const Context at = Retrace(tokens, root);
  const auto says = [&](std::string_view words) { return error.message.starts_with(words); };
  const auto here = [&](const std::string& text) { return SyntaxError{error.line, 0, text}; };
  const auto before = [&](const std::string& text) {
    return SyntaxError{at.previous.line, 0, text};
  };

  if (says("Interpreting non ascii")) {
    return here(
        "a character outside ASCII, such as a curly (smart) quote, a long dash or a non-breaking "
        "space, may stand only in a string or a comment. Type a straight \", - or space instead.");
  }
  if (says("String literals cannot cross") || says("Multiline strings") ||
      says("Unexpected end of string")) {
    return here("a string is not closed on its line. End it with a straight quote (\").");
  }
  if (says("Invalid escape") || says("Expected hex digits") || says("Expected four hex") ||
      says("Expected eight hex")) {
    return here("a backslash in a string starts an escape. Write / or \\\\ instead.");
  }
  if (says("Message type") && at.blocks.back().type != nullptr) return before(UnknownField(at));
  if (says("Unknown enumeration value") && at.field != nullptr &&
      at.field->enum_type() != nullptr) {
    return before(UnknownValue(*at.field, at.previous.text));
  }
  if (says("Invalid value for boolean") && at.field != nullptr) {
    return before(WrongValue(*at.field, at.previous.text));
  }
  if (says("Extension")) {
    return before(fmt::format(
        "[{}] is an extension that Lionet does not have: the job needs its author's own layers or "
        "other code, which define it. Load that with --plugin.",
        Excerpt(at.name)));
  }
  if (says("Non-repeated field")) {
    return before(
        fmt::format("{} is set twice {}. Remove one.", at.name, Describe(at.blocks.back())));
  }
  if (says("Integer out of range") && at.field != nullptr) {
    return here(fmt::format("{} is out of range for {}", Excerpt(at.current.text),
                            std::string(at.field->name())));
  }
  return says("Expected") ? Unexpected(error, at) : here(Excerpt(error.message));
}

}  // namespace lionet
