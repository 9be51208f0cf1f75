// A CSV file whose columns have names: where its header is, and what each cell holds.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/table/csv_rows.h"
#include "lionet/error.h"
#include "lionet/input.pb.h"

namespace lionet {

// The places in a row of what a job reads.
struct TableColumns {
  std::optional<size_t> label;
  std::vector<size_t> features;
  std::vector<size_t> targets;
};

class TableFile {
 public:
  // The header is the row near the top that has the most of the `wanted` names.
  TableFile(std::filesystem::path path, const StoreProto& store,
            const std::vector<std::string>& wanted);

  const std::vector<std::string>& names() const { return names_; }
  // In any case and spacing, if that leaves one. Throws if there is none, or several.
  size_t Find(const std::string& name) const;

  // Visits the rows below the header that `missing` does not skip, and throws on one that it
  // refuses.
  void ForEachRow(const TableColumns& columns, const std::function<void(const CsvRow&)>& visit);

  // Empty beyond the end of a short row.
  static const std::string& Text(const CsvRow& row, size_t column);
  bool IsMissing(const CsvRow& row, size_t column) const;
  bool IsCategory(size_t column) const { return is_category_[column]; }
  // Nothing for a word. Throws if it is too large, or its commas and points can be read two ways.
  std::optional<double> Number(const CsvRow& row, size_t column);

  // "penguins.csv:5: column 3 ('bill_length_mm') " and the rest.
  Error Fault(int64_t line, size_t column, const std::string& rest) const;

  void CountSkipped(const CsvRow& row);
  void CountFilled() { ++filled_; }
  // What the last ForEachRow skipped and filled in.
  std::vector<std::string> Notes() const;

 private:
  void FindHeader(const std::vector<std::string>& wanted);
  bool Keeps(const CsvRow& row, const TableColumns& columns);
  void CheckMarksAgree() const;

  std::filesystem::path path_;
  const StoreProto& store_;
  std::string separators_;
  int64_t header_line_ = 0;
  std::vector<std::string> names_;
  std::multimap<std::string, size_t> by_folded_name_;
  std::vector<bool> is_category_;

  int64_t skipped_ = 0;
  int64_t first_skipped_line_ = 0;
  int64_t filled_ = 0;
  // The first lines with a decimal comma, and with a point that may group thousands.
  int64_t comma_line_ = 0;
  int64_t doubtful_line_ = 0;
};

// A class or category by which it is known: "3" for "3.0", and otherwise the text itself.
std::string CategoryName(const std::string& text);

}  // namespace lionet
