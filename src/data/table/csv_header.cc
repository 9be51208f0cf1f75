#include "data/table/csv_header.h"

#include <algorithm>
#include <exception>
#include <set>
#include <tuple>

#include "base/fail.h"
#include "data/file_kind.h"
#include "data/input_stream.h"
#include "data/table/json_rows.h"
#include "data/text/tokenizer.h"

namespace lionet {
namespace {

// How many rows that are not empty may stand above a table's records, and above a file's numbers.
constexpr size_t kTopRows = 32;
constexpr ptrdiff_t kMaxHeadings = 8;

struct TopRow : CsvRow {
  int64_t wanted = 0;  // How many of its fields are wanted names.
};

// The file under one separator.
struct Candidate {
  CsvHeader header;
  int64_t wanted = 0;
  int64_t numbers = 0;        // In the row that gave the width, if that is a record.
  bool even = true;           // Whether the row below that one is as wide.
  bool may_be_names = false;  // Whether nothing tells that record from a header of numbers.

  // Decimal commas split 0,5;1,5 into more cells than semicolons do, but not into more numbers.
  auto Rank() const {
    return std::tuple(wanted, header.width > 1, numbers, numbers > 0 ? 0 : header.width);
  }
};

// True also of numbers that were split wrongly, or are written in another way: "1;0,5", "7%".
bool LooksNumeric(const std::string& text) {
  return ParseNumber(text) ||
         (text.find_first_of("0123456789") < text.find_first_of("eE") &&
          text.find_first_not_of("0123456789+-.eE,;|:%'\" \t") == std::string::npos);
}

bool IsNumber(std::string text) {
  std::erase(text, ',');
  return ParseNumber(text).has_value();
}

bool IsHeading(const TopRow& row) {
  const auto is_gap = [](const std::string& text) {
    return MarksMissing(text) || IsOneOf(text, {"none"});
  };
  return std::ranges::none_of(row.fields, LooksNumeric) && !std::ranges::all_of(row.fields, is_gap);
}

std::set<std::string> FoldedNames(const std::vector<std::string>& names) {
  std::set<std::string> folded;
  for (const std::string& name : names) folded.insert(FoldedName(name));
  return folded;
}

// Up to the row below the first record of a file of numbers, or below a header with all names.
std::vector<TopRow> ReadTop(const CsvFormat& format, const std::set<std::string>& wanted,
                            bool positional) {
  std::vector<TopRow> rows;
  bool found = false;
  ForEachCsvRow(format, kMaxCsvColumns + 1, [&](const CsvRow& row) {
    if (row.width == 0) return true;
    TopRow& top = rows.emplace_back(TopRow{row});
    if (found) return false;
    for (const std::string& cell : top.fields) {
      top.wanted += !wanted.empty() && !cell.empty() && wanted.contains(FoldedName(cell)) ? 1 : 0;
    }
    found = positional ? !IsHeading(top) || std::ssize(rows) > kMaxHeadings
                       : top.width > 1 && top.wanted >= std::max<int64_t>(1, std::ssize(wanted));
    return rows.size() < kTopRows;
  });
  return rows;
}

// pandas names columns 0, 1, 2 and so on by default, which would pass for a record. Such a row is a
// header if the row below has fractions in all places but a label's, since a writer spells a column
// in one way. Otherwise it is open to doubt, but for 0,1 above whole numbers, which is commonplace.
void JudgeColumnNumbers(const CsvRow& row, const CsvRow& below, Candidate& found) {
  const size_t width = std::min(row.width, row.fields.size());
  for (size_t column = 0; column < width; ++column) {
    if (row.fields[column] != std::to_string(column)) return;
  }
  const auto fractions =
      static_cast<size_t>(std::ranges::count_if(below.fields, [](const std::string& text) {
        return text.find_first_of(".,e") < text.size();
      }));
  if (width > 2 && fractions + 1 >= width) {
    found.header.first_line = below.line;
  } else {
    found.may_be_names = width > 2 || (width == 2 && fractions > 0);
  }
}

Candidate AboveNumbers(const CsvFormat& format, std::vector<TopRow> rows) {
  auto record = std::ranges::find_if_not(rows, IsHeading);
  // If there are only words, the reader refuses the second row.
  if (record == rows.end() || record - rows.begin() > kMaxHeadings) record = rows.begin() + 1;
  if (record == rows.end()) return {{format, {}, 1, rows.front().line + 1, 0}};
  Candidate found = {{format, {}, 1, record->line, record->width}};
  found.numbers = std::ranges::count_if(record->fields, IsNumber);
  found.even = record + 1 == rows.end() || record[1].width == record->width;
  const auto is_as_wide = [&](const TopRow& row) { return row.width == record->width; };
  if (record + 1 != rows.end() && std::none_of(rows.begin(), record, is_as_wide)) {
    JudgeColumnNumbers(*record, record[1], found);
  }
  std::tuple<int64_t, bool, bool> best;
  for (TopRow& row : std::span(rows.begin(), record)) {
    row.fields.resize(std::min(row.fields.size(), row.width));
    const std::tuple rank(
        row.wanted, std::ranges::any_of(row.fields, NamesLabel),
        row.width == record->width && FoldedNames(row.fields).size() == row.width);
    // Of two rows that may name the columns, either may be a title, or the units.
    if (rank == best && rank == std::tuple(0, false, true)) found.header.names.clear();
    if (rank <= best) continue;
    best = rank;
    found.header.names = row.fields;
    found.header.line = row.line;
  }
  return found;
}

Candidate OfTable(const CsvFormat& format, const std::vector<TopRow>& rows, bool has_header) {
  auto best = rows.begin();
  for (auto row = rows.begin(); row != rows.end(); ++row) {
    // A later row is a better header only if it has more names, or the earlier is a mere title.
    const bool widens = row->width > best->width && (best->wanted == 0 || best->width == 1);
    if (row->wanted > best->wanted || (row->wanted == best->wanted && widens)) best = row;
  }
  Candidate found = {
      {format, best->fields, best->line, has_header ? best->line + 1 : 1, best->width},
      best->wanted,
      has_header ? 0 : std::ranges::count_if(best->fields, IsNumber)};
  const auto below = best + 1;
  if (below == rows.end() || !format.has_blanks()) return found;
  // Between blanks, R and pandas leave no place for the name of their row numbers, and NumPy starts
  // the header with a #.
  std::vector<std::string>& names = found.header.names;
  if (has_header && below->width == names.size() + 1 && IsOneOf(below->fields[0], {"0", "1"})) {
    names.insert(names.begin(), "");
  } else if (below->width + 1 == names.size() && names[0] == "#") {
    names.erase(names.begin());
  }
  found.even = below->width == names.size();
  return found;
}

CsvHeader Unambiguous(const Candidate& best) {
  if (!best.may_be_names) return best.header;
  throw BadInput(
      "{}:{}: the line counts up from 0, so it may be a header, as pandas writes one, or a record. "
      "If it is a header, remove it. If it is a record, put a line of names above it.",
      best.header.format.path.string(), best.header.first_line);
}

}  // namespace

CsvHeader FindHeader(const ReaderRequest& request, const std::vector<std::string>& wanted,
                     bool positional) {
  RefusePipe(request.path);
  const StoreProto& store = request.layer.store_conf();
  const bool has_header = !positional && store.has_header();
  const auto folded = positional || has_header ? FoldedNames(wanted) : std::set<std::string>();
  if (HoldsRecords(request.path)) {
    if (!has_header) {
      throw BadInput("{}: JSON Lines have named columns; name one, such as the `label_column`",
                     request.path.string());
    }
    const CsvFormat format = {request.path, store.encoding(), ""};
    const std::vector<std::string> keys =
        JsonKeys(format, folded, store.multi_label() ? FoldedName(store.label_column()) : "");
    return {format, keys, 1, 1, keys.size(), true};
  }
  const auto under = [&](const std::string& separators) -> Candidate {
    CsvFormat format = {request.path, store.encoding(), separators};
    if (store.text_column_size() > 0) {
      format.max_field_bytes = kMaxProseBytes;
      format.quotes = QuotesOfProse(format);
    }
    const std::vector<TopRow> rows = ReadTop(format, folded, positional);
    if (rows.empty()) return {{format, {}}};
    return positional ? AboveNumbers(format, rows) : OfTable(format, rows, has_header);
  };
  if (store.has_separator()) return Unambiguous(under(store.separator()));

  // Of equals the first wins. Commas and blanks come last, as they also stand inside values.
  std::optional<Candidate> best;
  std::exception_ptr failure;
  for (const std::string separators : {";", "\t", "|", ",", " \t"}) {
    if (separators == " \t" && store.text_column_size() > 0) break;
    try {
      Candidate next = under(separators);
      if (next.header.format.has_blanks()) {
        const bool needed = !best || best->header.width < 2 || next.wanted > best->wanted;
        if (!needed || !next.even) continue;
      }
      if (!best || next.Rank() > best->Rank()) best = std::move(next);
    } catch (const Error&) {
      // Under a wrong separator, a long line is one value past the limit.
      if (separators == ",") failure = std::current_exception();
    }
  }
  if (failure && (!best || best->header.width < 2)) std::rethrow_exception(failure);
  // In one column of numbers, a later "2,3" is a line too long.
  if (positional && best->header.width < 2) best->header.format.separators.assign(1, ',');
  // A lone column of texts has quotes only round those with its writer's separator.
  if (store.text_column_size() > 0 && best->header.width < 2) {
    return under(UnzippedEnding(request.path) == ".tsv" ? "\t" : ",").header;
  }
  return Unambiguous(*best);
}

bool NamesLabel(std::string_view text) {
  return IsOneOf(text, {"label", "labels", "class", "target"});
}

std::vector<std::string> FeatureNames(const ReaderRequest& request) {
  const CsvHeader header = FindHeader(request, {}, true);
  const std::vector<std::string>& names = header.names;
  if (names.empty() || names.size() != header.width || names.size() > kMaxCsvColumns ||
      FoldedNames(names).size() != names.size()) {
    return {};
  }
  return {names.begin() + (request.layer.store_conf().has_label() ? 1 : 0), names.end()};
}

}  // namespace lionet
