// Protobuf's text format, with errors that give the line and say what to change.
#pragma once

#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <functional>
#include <string>

#include "job/limits.h"

namespace lionet {

// What messages call a text: a file, whose lines they count, or an option such as --set.
struct TextName {
  std::string name;
  bool is_file = true;

  // "lenet.conf:12" or "--set". `line` counts from 0, as protobuf's do; below 0 it is unknown.
  std::string At(int line) const;
};

// The contents of a file of at most kMaxTextBytes. `what` is for messages: "job file".
std::string ReadTextFile(const std::string& path, const char* what);

// Without a byte-order mark, and with a line feed after each line. Throws if it is long or binary.
std::string PlainText(const TextName& name, std::string text);

// Replaces `message` with what `text` says, and records each field's line in `lines`.
void ParseText(const TextName& name, std::string text, google::protobuf::Message& message,
               google::protobuf::TextFormat::ParseInfoTree& lines);
// Likewise for plain text, where `place` names one of its lines for a message.
void ParseText(const std::function<std::string(int)>& place, const std::string& text,
               google::protobuf::Message& message,
               google::protobuf::TextFormat::ParseInfoTree& lines);

}  // namespace lionet
