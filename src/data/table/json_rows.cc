#include "data/table/json_rows.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/text/text_stream.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

using Json = nlohmann::json;

Json ParseLine(std::string_view line, const std::string& where) {
  if (!IsUtf8(line)) throw BadInput("{}: the line is not UTF-8. {}", where, kEncodingAdvice);
  std::string fault = "it is no object";
  try {
    Json record = Json::parse(line);
    if (record.is_object()) return record;
  } catch (const Json::exception& error) {
    fault = Excerpt(error.what(), 200);
  }
  throw BadInput(R"({}: each line must be one whole JSON object, such as {{"text": "Good", )"
                 R"("label": 1}}, but {})",
                 where, fault);
}

void ForEachObject(const CsvFormat& format,
                   const std::function<void(int64_t line, const Json&)>& visit) {
  TextStream file(format.path, format.encoding);
  std::string line;
  int64_t number = 1;
  const auto where = [&] { return fmt::format("{}:{}", format.path.string(), number); };
  const auto finish_line = [&] {
    if (line.find_first_not_of(" \t\r") < line.size()) visit(number, ParseLine(line, where()));
    line.clear();
    ++number;
  };
  for (std::string block = file.Next(); !block.empty(); block = file.Next()) {
    for (size_t start = 0, end = 0; end != std::string::npos; start = end + 1) {
      end = block.find('\n', start);
      line.append(block, start, end - start);
      if (line.size() > kMaxProseBytes) {
        throw BadInput("{}: the line is past the limit of {}", where(),
                       FormatBytes(kMaxProseBytes));
      }
      if (end != std::string::npos) finish_line();
    }
  }
  finish_line();
}

}  // namespace

std::vector<std::string> JsonKeys(const CsvFormat& format, const std::set<std::string>& wanted,
                                  const std::string& listing) {
  std::set<std::string> keys;
  ForEachObject(format, [&](int64_t line, const Json& record) {
    for (const auto& [key, value] : record.items()) {
      const bool is_cell = !value.is_structured() ||
                           (value.is_array() && !listing.empty() && FoldedName(key) == listing);
      if (!is_cell && wanted.contains(FoldedName(key))) {
        throw BadInput("{}:{}: '{}' must be a text or a number, and not a JSON {}",
                       format.path.string(), line, Excerpt(key), value.type_name());
      }
      if (keys.size() <= kMaxCsvColumns && is_cell) keys.insert(key);
    }
  });
  return {keys.begin(), keys.end()};
}

void ForEachJsonRow(const CsvFormat& format, const std::vector<std::string>& keys,
                    const std::function<void(const CsvRow&)>& visit) {
  ForEachObject(format, [&](int64_t line, const Json& record) {
    CsvRow row = {line, {}, keys.size()};
    for (const std::string& key : keys) {
      const auto value = record.find(key);
      std::string& field = row.fields.emplace_back();
      if (value == record.end() || value->is_null() || value->is_object()) continue;
      const auto is_structured = [](const Json& entry) { return entry.is_structured(); };
      if (value->is_array() && std::ranges::any_of(*value, is_structured)) continue;
      field = value->is_string() ? value->get<std::string>() : value->dump();
    }
    visit(row);
  });
}

}  // namespace lionet
