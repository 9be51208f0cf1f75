// What the first rows of a CSV file show: its separator, its header and where its records start.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/table/csv_rows.h"
#include "lionet/layer.pb.h"
#include "lionet/reader.h"

namespace lionet {

struct CsvHeader {
  CsvFormat format;
  std::vector<std::string> names;  // None if the file has no header.
  int64_t line = 1;                // Of the names.
  int64_t first_line = 1;          // Where the records start.
  size_t width = 0;                // Of the header or, in a file of numbers, of the first record.
  bool is_json = false;            // Whether the file is JSON Lines, whose keys are the names.
};

// A table's header is the row near the top that has the most of the `wanted` names. In a file of
// numbers (`positional`), it is one of the rows without numbers above the first record, if any.
CsvHeader FindHeader(const ReaderRequest& request, const std::vector<std::string>& wanted,
                     bool positional);

// Whether a column of this name usually holds the labels.
bool NamesLabel(std::string_view text);

// The names of the features in a file of numbers, in order. None unless each has its own.
std::vector<std::string> FeatureNames(const ReaderRequest& request);

}  // namespace lionet
