#include "formats/job_text.h"

#include <fmt/core.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/text.h"

namespace lionet {
namespace {

using google::protobuf::FieldDescriptor;
using ProtoMessage = google::protobuf::Message;

constexpr size_t kColumns = 100;

bool IsBlock(const FieldDescriptor* field) { return field->message_type() != nullptr; }

// What a thing is, its plain settings, its blocks, and last the long ones.
int Rank(const FieldDescriptor* field) {
  constexpr std::array<std::string_view, 3> kFirst = {"name", "type", "user_type"};
  if (field->name() == "param" || field->name() == "neuralnet") return 5;
  return IsBlock(field)
             ? 4
             : static_cast<int>(std::ranges::find(kFirst, field->name()) - kFirst.begin());
}

std::string Setting(const ProtoMessage& message, const FieldDescriptor* field) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  const int count = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 1;
  std::vector<std::string> values(count);
  for (int i = 0; i < count; ++i) {
    printer.PrintFieldValueToString(message, field, field->is_repeated() ? i : -1, &values[i]);
  }
  std::string text = std::string(field->name()) + ": ";
  for (const char letter : count == 1 ? values[0] : "[" + Join(values) + "]") {
    letter == '$' ? text.append("\\044") : text.append(1, letter);
  }
  return text;
}

std::string Block(std::string_view name, const ProtoMessage& message, const std::string& indent);

// Its settings, which share lines unless they are the job's own, and then a line or more a block.
std::vector<std::string> Lines(const ProtoMessage& message, const std::string& indent) {
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  std::ranges::stable_sort(fields, {}, Rank);
  std::vector<std::string> lines;
  for (const FieldDescriptor* field : fields) {
    if (!IsBlock(field)) {
      const std::string setting = Setting(message, field);
      if (indent.empty() || lines.empty() ||
          indent.size() + lines.back().size() + setting.size() >= kColumns) {
        lines.push_back(setting);
      } else {
        lines.back() += " " + setting;
      }
    } else if (!field->is_repeated()) {
      if (indent.empty()) lines.emplace_back();
      lines.push_back(Block(field->name(), reflection.GetMessage(message, field), indent));
    } else {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        lines.push_back(
            Block(field->name(), reflection.GetRepeatedMessage(message, field, i), indent));
      }
    }
  }
  return lines;
}

std::string Block(std::string_view name, const ProtoMessage& message, const std::string& indent) {
  const std::string inner = indent + "  ";
  const std::vector<std::string> lines = Lines(message, inner);
  if (lines.empty()) return fmt::format("{} {{}}", name);
  std::string whole = fmt::format("{} {{ {} }}", name, Join(lines, " "));
  if (indent.size() + whole.size() <= kColumns && whole.find('\n') == std::string::npos)
    return whole;
  return fmt::format("{} {{\n{}{}\n{}}}", name, inner, Join(lines, "\n" + inner), indent);
}

}  // namespace

std::string JobText(const JobProto& job) { return Join(Lines(job, ""), "\n") + "\n"; }

}  // namespace lionet
