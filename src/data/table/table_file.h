// A CSV file, or JSON Lines, as columns: which of them a job reads, which rows it keeps, and what a
// cell holds.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "data/table/csv_header.h"
#include "data/table/dates.h"
#include "data/table/numbers.h"
#include "lionet/error.h"

namespace lionet {

// The places in a row of what a job reads.
struct TableColumns {
  std::optional<size_t> label;
  std::vector<size_t> features;
  std::vector<size_t> targets;
  std::vector<size_t> texts;  // In place of features.
  // A row cannot do without these, as it cannot without its label.
  std::optional<size_t> weight;
  std::optional<size_t> group;
  std::optional<size_t> time;
  std::optional<size_t> series;
  std::optional<size_t> image;
  std::optional<size_t> mask;
};

class TableFile {
 public:
  using Visitor = std::function<void(const CsvRow&)>;

  // `wanted` and `positional` are as for FindHeader.
  TableFile(const ReaderRequest& request, const std::vector<std::string>& wanted, bool positional);

  const std::vector<std::string>& names() const { return header_.names; }
  // In any case and spacing, if that leaves one. Throws if there is none, or several.
  size_t Find(const std::string& name) const;
  // For a file of numbers: any label first, and then the values. If the header has the `wanted`
  // names in other places, those places.
  TableColumns PositionalColumns(const std::vector<std::string>& wanted);

  // Those of the weight, the group and so on that the job names, and that such data needs.
  TableColumns KeyColumns(bool labelled) const;

  // Visits the rows below the header. Throws on one of the wrong length.
  void ForEachRow(const Visitor& visit) const;
  // Visits those that `missing` does not skip, and throws on one that it refuses.
  void ForEachKeptRow(const TableColumns& columns, const Visitor& visit);

  // Empty beyond the end of a short row.
  static const std::string& Text(const CsvRow& row, size_t column) {
    static const std::string kEmpty;
    return column < row.fields.size() ? row.fields[column] : kEmpty;
  }
  // A lone first cell in a wider table is a note under it, or between its parts.
  bool IsNote(const CsvRow& row) const { return row.width <= 1 && width_ > 1; }
  bool IsMissing(const CsvRow& row, size_t column) const {
    const std::string& text = Text(row, column);
    return MarksMissing(text) &&
           (text.empty() || (!IsCategory(column) && !words_.contains({column, text})));
  }
  // Makes a word such as "NA" or "-" a value of that column, and not a missing one.
  void AddWord(size_t column, const std::string& word) { words_.emplace(column, word); }
  // Whether the job names it as a `category_column`.
  bool IsCategory(size_t column) const { return categories_.contains(column); }
  bool IsDeclaredDate(size_t column) const { return declared_dates_.contains(column); }
  bool IsIgnoredLabel(const std::string& text) const;

  // Throws if it is no date, or if nothing tells its day from its month.
  Date DateOf(const CsvRow& row, size_t column);
  // That of a column whose dates have been read, or "" if they needed none.
  std::string DateOrder(size_t column) const;
  // A number, or a date's days.
  double Time(const CsvRow& row, size_t column);

  // NaN for a word. Throws if it is too large for a float.
  double Number(const CsvRow& row, size_t column);
  NumberReader& numbers() { return numbers_; }
  // After a pass over all numbers. Returns whether they must be read again, with a decimal comma.
  bool SettleDecimalMarks();

  // "penguins.csv:5: column 3 ('bill_length_mm') " and the rest.
  Error Fault(int64_t line, size_t column, const std::string& rest) const;
  // The same, with "holds 'text', " before the rest.
  Error Holds(int64_t line, size_t column, const std::string& text, const std::string& rest) const;

  void CountSkipped(const CsvRow& row);
  void CountFilled() { ++filled_; }
  // What the last ForEachKeptRow skipped and filled in.
  std::vector<std::string> Notes() const;

 private:
  std::string Where(int64_t line) const;
  size_t LabelBeside(const std::vector<size_t>& features) const;
  [[noreturn]] void RefuseMissing(const CsvRow& row, size_t column) const;
  bool Keeps(const CsvRow& row, const TableColumns& columns);
  bool CountsEmptyLines() const;
  std::optional<size_t> FindDateOrder(const CsvRow& asking, size_t column) const;

  const ReaderRequest& request_;
  const StoreProto& store_;
  bool positional_;
  NumberReader numbers_;
  CsvHeader header_;
  size_t width_ = 0;
  std::string width_reason_;  // Ends the sentence "the line has 3 values, but ...".
  std::multimap<std::string, size_t> by_folded_name_;
  std::set<size_t> categories_;
  std::set<size_t> declared_dates_;
  std::set<std::pair<size_t, std::string>> words_;
  std::map<size_t, std::optional<size_t>> date_orders_;  // By column, a place in kDateOrders.
  std::optional<bool> times_are_numbers_;

  int64_t skipped_ = 0;
  int64_t first_skipped_line_ = 0;
  int64_t filled_ = 0;
};

}  // namespace lionet
