// Splits a CSV file, gzipped or not, into rows of fields.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lionet {

inline constexpr size_t kMaxCsvFieldBytes = size_t{1} << 16;
// Of a field in a table of texts, and of a line of JSON Lines.
inline constexpr size_t kMaxProseBytes = size_t{16} << 20;
// That are found by their names.
inline constexpr size_t kMaxCsvColumns = size_t{1} << 16;

enum class Quotes {
  kAnywhere,    // A field in quotes may have separators and line ends.
  kWithinLine,  // One that has a line end is refused.
  kLiteral,     // A quote is a character like any other.
};

struct CsvFormat {
  // If a space is one of the separators, a run of them counts once.
  bool has_blanks() const { return separators.find(' ') != std::string::npos; }

  std::filesystem::path path;
  std::string encoding;
  std::string separators;  // Each of these characters separates fields.
  Quotes quotes = Quotes::kAnywhere;
  size_t max_field_bytes = kMaxCsvFieldBytes;
};

struct CsvRow {
  int64_t line;                     // From 1.
  std::vector<std::string> fields;  // Without quotes or surrounding blanks; the first few only.
  size_t width;                     // How many there are, up to the last that is not empty.
};

// Without the blanks round it.
std::string_view Trimmed(std::string_view text);

// A plain number, such as -1.5 or 2e3, and nothing else.
std::optional<double> ParseNumber(std::string_view text);

// In either case.
bool IsOneOf(std::string_view text, std::initializer_list<std::string_view> lower_case_words);

// A column's name in lower case, with one space for each run of blanks, line ends and underscores.
std::string FoldedName(const std::string& name);
// Whether it is empty, or what spreadsheets, R and pandas write in place of a value.
inline bool MarksMissing(std::string_view text) {
  if (!text.empty() && text.back() >= '0' && text.back() <= '9') return false;
  return IsOneOf(text, {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "?", "-", "--"});
}

// How to read the quotes of a file of prose. Where some stand other than RFC 4180 has them, a text
// that starts with one would take in the rows below it.
Quotes QuotesOfProse(const CsvFormat& format);

// Calls `visit` on each row, until it returns false. At most `kept_fields` of a row are kept.
void ForEachCsvRow(const CsvFormat& format, size_t kept_fields,
                   const std::function<bool(const CsvRow&)>& visit);

}  // namespace lionet
