// Protobuf's text format, with errors that give the line and say what to change.
#pragma once

#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "job/limits.h"

namespace lionet {

// What messages call a text: a file, whose lines they count, or an option such as --set.
struct TextName {
  std::string name;
  bool is_file = true;

  // From its line `start` on, the text is that of `file` from `line` on.
  struct Stretch {
    int start = 0;
    std::string file;
    int line = 0;
  };
  std::vector<Stretch> stretches{};  // In order. Only a text that includes others has any.

  // The file and the line there that a line of the text came from.
  std::pair<std::string, int> Origin(int line) const;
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
