// Splits a CSV file, gzipped or not, into rows of fields.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lionet {

inline constexpr size_t kMaxCsvFieldBytes = size_t{1} << 16;
// That are found by their names.
inline constexpr size_t kMaxCsvColumns = size_t{1} << 16;

struct CsvRow {
  int64_t line;                         // From 1.
  std::span<const std::string> fields;  // Without quotes or surrounding blanks; the first few only.
  int64_t width;                        // How many there are, up to the last that is not empty.
};

// A plain number, such as -1.5 or 2e3, and nothing else.
std::optional<double> ParseNumber(std::string_view text);

// In either case.
bool IsOneOf(std::string_view text, std::initializer_list<std::string_view> lower_case_words);

// A column's name in lower case, with one space for each run of blanks, line ends and underscores.
std::string FoldedName(const std::string& name);
// Whether it is empty, or what spreadsheets, R and pandas write in place of a value.
bool MarksMissing(std::string_view text);

// Calls `visit`, until it returns false, on each row that has a field which is not empty. At most
// `kept_fields` of a row are kept. Every character of `separators` separates fields; if a space is
// one of them, a run counts once.
void ForEachCsvRow(const std::filesystem::path& path, const std::string& separators,
                   size_t kept_fields, const std::function<bool(const CsvRow&)>& visit);

}  // namespace lionet
