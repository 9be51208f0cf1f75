#include "data/table/table_file.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/values.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

// Rows that are not empty, among which the header must be.
constexpr int kTopRows = 32;

// With `mark` before the fraction, and `group` between the thousands, if anywhere.
std::optional<double> ParseMarked(std::string text, char mark, char group) {
  const size_t first = std::min(text.find_first_not_of("+-"), text.size());
  const size_t end = std::min(text.find(mark), text.size());
  if (text.find(group) != std::string::npos) {
    if (text.find(group, end) != std::string::npos || text[first] == '0' || text[first] == group) {
      return std::nullopt;
    }
    for (size_t i = first; i < end; ++i) {
      const bool fits = (end - i) % 4 == 0 ? text[i] == group : text[i] >= '0' && text[i] <= '9';
      if (!fits) return std::nullopt;
    }
    std::erase(text, group);
  }
  std::ranges::replace(text, mark, '.');
  return ParseNumber(text);
}

}  // namespace

TableFile::TableFile(std::filesystem::path path, const StoreProto& store,
                     const std::vector<std::string>& wanted)
    : path_(std::move(path)), store_(store) {
  if (store.has_decimal_mark() && store.decimal_mark() != "." && store.decimal_mark() != ",") {
    throw BadInput(R"(decimal_mark is "." or ",", and not "{}")", Excerpt(store.decimal_mark()));
  }
  FindHeader(wanted);
  if (names_.empty()) throw BadInput("{}: the file is empty", path_.string());
  if (names_.size() > kMaxCsvColumns) {
    throw BadInput("{}: it is past the limit of {} columns", path_.string(), kMaxCsvColumns);
  }
  const auto is_value = [](const std::string& name) {
    return MarksMissing(name) || ParseNumber(name).has_value();
  };
  if (!store.has_has_header() && std::ranges::all_of(names_, is_value)) {
    throw BadInput(
        "{}:{}: the line holds only numbers. Say by `has_header` whether they are names.",
        path_.string(), header_line_);
  }
  for (size_t column = 0; column < names_.size(); ++column) {
    if (!store.has_header()) names_[column] = std::to_string(column + 1);
    if (!IsUtf8(names_[column])) {
      throw BadInput("{}:{}: the header is not UTF-8. Save the file as CSV in UTF-8.",
                     path_.string(), header_line_);
    }
    by_folded_name_.emplace(FoldedName(names_[column]), column);
  }
  if (!store.has_header()) header_line_ = 0;
  is_category_.resize(names_.size());
  // New data need not have a column that is no feature.
  for (const std::string& name : store.category_column()) {
    if (by_folded_name_.contains(FoldedName(name))) is_category_[Find(name)] = true;
  }
}

void TableFile::FindHeader(const std::vector<std::string>& wanted) {
  std::set<std::string> folded;
  for (const std::string& name : wanted) {
    if (store_.has_header()) folded.insert(FoldedName(name));
  }
  // Of equals the first wins. A comma is tried last, as it also stands inside numbers and words.
  std::vector<std::string> candidates = {";", "\t", "|", ","};
  if (store_.has_separator()) candidates = {store_.separator()};
  std::pair<int64_t, int64_t> best = {0, 0};
  for (const std::string& separators : candidates) {
    int rows = 0;
    const auto consider = [&](const CsvRow& row) {
      const auto is_wanted = [&](const std::string& name) {
        return folded.contains(FoldedName(name));
      };
      const std::pair<int64_t, int64_t> score = {std::ranges::count_if(row.fields, is_wanted),
                                                 row.width};
      // A later row is a better header only if it has more names, or the earlier is a mere title.
      const bool rival = separators != separators_ || folded.empty() || best.first == 0 ||
                         best.second == 1 || score.first > best.first;
      if (score > best && rival) {
        best = score;
        separators_ = separators;
        header_line_ = row.line;
        names_.assign(row.fields.begin(), row.fields.end());
      }
      return ++rows < kTopRows;
    };
    try {
      ForEachCsvRow(path_, separators, kMaxCsvColumns + 1, consider);
    } catch (const Error&) {
      // Under a wrong separator, a long line is one value past the limit.
      if (separators == candidates.back() && best.second < 2) throw;
    }
  }
}

size_t TableFile::Find(const std::string& name) const {
  std::vector<size_t> found;
  const auto alike = by_folded_name_.equal_range(FoldedName(name));
  for (auto entry = alike.first; entry != alike.second; ++entry) found.push_back(entry->second);
  const auto differs = [&](size_t column) { return names_[column] != name; };
  if (!std::ranges::all_of(found, differs)) std::erase_if(found, differs);
  if (found.size() == 1) return found.front();
  const std::string where =
      fmt::format("{}:{}", path_.string(), std::max<int64_t>(header_line_, 1));
  if (found.size() > 1) {
    throw BadInput("{}: columns {} and {} are both named '{}'. Rename one.", where, found[0] + 1,
                   found[1] + 1, Excerpt(name));
  }
  throw BadInput("{}: there is no column '{}'.{} The columns are: {}.{}", where, Excerpt(name),
                 Suggestion(name, names_), Excerpt(Join(names_), 300),
                 store_.has_header() ? " If the file has no header, set `has_header: false`." : "");
}

const std::string& TableFile::Text(const CsvRow& row, size_t column) {
  static const std::string kEmpty;
  return column < row.fields.size() ? row.fields[column] : kEmpty;
}

// Where the job says that a column holds categories, "NA" may be one.
bool TableFile::IsMissing(const CsvRow& row, size_t column) const {
  return IsCategory(column) ? Text(row, column).empty() : MarksMissing(Text(row, column));
}

bool TableFile::Keeps(const CsvRow& row, const TableColumns& columns) {
  int64_t gaps = 0;
  const auto has = [&](size_t column) {
    if (!IsMissing(row, column)) return true;
    if (store_.missing() == StoreProto::kRefuse) {
      throw Fault(row.line, column,
                  fmt::format("has a missing value ('{}'). Fill it in, or set `missing: kSkip` or "
                              "`missing: kFill` in store_conf.",
                              Text(row, column)));
    }
    ++gaps;
    return false;
  };
  const bool has_answers =
      (!columns.label || has(*columns.label)) && std::ranges::all_of(columns.targets, has);
  for (const size_t column : columns.features) has(column);
  // A lone first cell is a note under the table, or between its parts.
  const bool fills = store_.missing() == StoreProto::kFill && row.width > 1;
  if (!has_answers || (gaps > 0 && !fills)) {
    CountSkipped(row);
    return false;
  }
  filled_ += gaps;
  return true;
}

void TableFile::ForEachRow(const TableColumns& columns,
                           const std::function<void(const CsvRow&)>& visit) {
  skipped_ = filled_ = 0;
  int64_t totals = 0;
  int64_t total_line = 0;  // If the last row so far is one.
  ForEachCsvRow(path_, separators_, names_.size(), [&](const CsvRow& row) {
    if (row.line <= header_line_) return true;
    if (row.width > std::ssize(names_)) {
      throw BadInput(
          "{}:{}: the line has {} values, but there are {} columns. Put quotes round a value that "
          "holds the separator.",
          path_.string(), row.line, row.width, names_.size());
    }
    if (header_line_ > 0 && std::ranges::equal(row.fields, names_)) return true;  // Files, joined.
    const bool kept = Keeps(row, columns);
    const bool is_total = IsOneOf(Text(row, 0), {"total", "totals", "grand total", "sum"});
    totals += is_total ? 1 : 0;
    total_line = is_total && kept ? row.line : 0;
    if (kept) visit(row);
    return true;
  });
  if (totals == 1 && total_line > 0) {
    throw BadInput("{}:{}: the last line is a total, and no sample. Remove it.", path_.string(),
                   total_line);
  }
}

std::optional<double> TableFile::Number(const CsvRow& row, size_t column) {
  const std::string& text = Text(row, column);
  std::optional<double> number;
  if (store_.has_decimal_mark()) {
    number =
        store_.decimal_mark() == "," ? ParseMarked(text, ',', '.') : ParseMarked(text, '.', ',');
  } else if (text.find(',') == std::string::npos) {
    number = ParseNumber(text);
    if (number && doubtful_line_ == 0 && text.size() > 4 && text[text.size() - 4] == '.' &&
        ParseMarked(text, ',', '.')) {
      doubtful_line_ = row.line;
    }
  } else {
    const std::optional<double> by_comma = ParseMarked(text, ',', '.');
    number = ParseMarked(text, '.', ',');
    if (number && by_comma) {
      throw Fault(row.line, column,
                  fmt::format("holds '{}', which may be {} or {}. Set `decimal_mark` to \".\" or "
                              "\",\" in store_conf.",
                              text, *number, *by_comma));
    }
    if (by_comma) number = by_comma;
    if (by_comma && comma_line_ == 0) comma_line_ = row.line;
  }
  CheckMarksAgree();
  if (number && !(std::abs(*number) <= std::numeric_limits<float>::max())) {
    throw Fault(
        row.line, column,
        fmt::format("holds '{}', which is outside the range of a float.", Excerpt(text, 40)));
  }
  return number;
}

void TableFile::CheckMarksAgree() const {
  if (comma_line_ == 0 || doubtful_line_ == 0) return;
  throw BadInput(
      "{}:{}: a number has a point before its last three digits, and line {} has a decimal comma. "
      "If "
      "points group thousands, set `decimal_mark: \",\"` in store_conf.",
      path_.string(), doubtful_line_, comma_line_);
}

Error TableFile::Fault(int64_t line, size_t column, const std::string& rest) const {
  return BadInput("{}:{}: column {} ('{}') {}", path_.string(), line, column + 1,
                  Excerpt(names_[column], 40), rest);
}

void TableFile::CountSkipped(const CsvRow& row) {
  if (skipped_++ == 0) first_skipped_line_ = row.line;
}

std::vector<std::string> TableFile::Notes() const {
  std::vector<std::string> notes;
  if (skipped_ > 0) {
    notes.push_back(fmt::format("{}: skipped {} with a missing value, the first on line {}",
                                path_.string(), Counted(skipped_, "row"), first_skipped_line_));
  }
  if (filled_ > 0) {
    notes.push_back(
        fmt::format("{}: filled in {}", path_.string(), Counted(filled_, "missing value")));
  }
  return notes;
}

std::string CategoryName(const std::string& text) {
  const std::optional<double> number = ParseNumber(text);
  const std::optional<int32_t> whole = number ? ToLabel(*number) : std::nullopt;
  return whole ? std::to_string(*whole) : text;
}

}  // namespace lionet
