#include "data/table/numbers.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "data/table/csv_rows.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

bool Has(const std::string& text, char letter) { return text.find(letter) != std::string::npos; }

// With `mark` before the fraction, and the other mark between the thousands, if anywhere.
std::optional<double> ParseMarked(std::string text, char mark) {
  const char group = mark == '.' ? ',' : '.';
  const size_t first = std::min(text.find_first_not_of("+-"), text.size());
  const size_t end = std::min(text.find(mark), text.size());
  if (Has(text, group)) {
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

NumberReader::NumberReader(const StoreProto& store) : store_(store) {
  if (store.has_decimal_mark() && store.decimal_mark() != "." && store.decimal_mark() != ",") {
    throw BadInput(R"(decimal_mark is "." or ",", and not "{}")", Excerpt(store.decimal_mark()));
  }
}

double NumberReader::Read(const std::string& text, int64_t line, size_t column) {
  if (store_.has_decimal_mark())
    return ParseMarked(text, store_.decimal_mark().front()).value_or(NAN);
  if (column >= columns_.size()) columns_.resize(column + 1);
  Column& seen = columns_[column];
  const std::optional<double> plain = ParseNumber(text);
  if (plain && (text.size() < 5 || text[text.size() - 4] != '.')) {
    if ((seen.shown & kPoint) == 0 && Has(text, '.')) {
      seen.shown |= kPoint;
      shown_ |= kPoint;
    }
    return *plain;
  }
  if (plain && seen.shown == kPoint && seen.ambiguous.line > 0) return *plain;  // Nothing to learn.

  const std::optional<double> by_point = plain ? plain : ParseMarked(text, '.');
  const std::optional<double> by_comma = ParseMarked(text, ',');
  if (by_point && by_comma) {
    if (seen.ambiguous.line == 0 || (!plain && !Has(seen.ambiguous.text, ','))) {
      seen.ambiguous = {line, column, text};
    }
    return seen.by_comma ? *by_comma : *by_point;
  }
  if (!by_point && !by_comma) return NAN;
  seen.shown |= by_point ? kPoint : kComma;
  // 192.168.100.200 may be no number at all, and says nothing of other columns.
  if (by_point || Has(text, ',')) shown_ |= by_point ? kPoint : kComma;
  groups_ |= Has(text, by_point ? ',' : '.');
  return by_point ? *by_point : *by_comma;
}

std::optional<NumberReader::Cell> NumberReader::Settle() {
  const DataFactsProto& trained = store_.facts();
  const int in_file = shown_;
  for (Column& column : columns_) {
    if (column.ambiguous.line == 0) continue;
    const bool has_comma = Has(column.ambiguous.text, ',');
    int mark = column.shown != 0 ? column.shown : in_file;
    if (mark == 0 && trained.groups_thousands()) mark = trained.decimal_comma() ? kComma : kPoint;
    if (mark == 0 && !has_comma) mark = kPoint;
    if (mark == 0 && trained.decimal_comma()) mark = kComma;
    if (mark != kPoint && mark != kComma) return column.ambiguous;
    column.by_comma = mark == kComma;
    changed_ |= column.by_comma;
    groups_ |= has_comma != column.by_comma;
    shown_ |= mark;
  }
  return std::nullopt;
}

void NumberReader::Record(DataFactsProto& facts) const {
  if (shown_ == kComma) facts.set_decimal_comma(true);
  if (groups_ && (shown_ == kComma || shown_ == kPoint)) facts.set_groups_thousands(true);
}

}  // namespace lionet
