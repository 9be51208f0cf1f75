// What stands above the records in a CSV of numbers. If the training file names its columns, every
// other file that does so is read by those names.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/table/csv_rows.h"
#include "lionet/layer.pb.h"
#include "lionet/reader.h"

namespace lionet {

// A title, a note and the column names may stand above the first record.
inline constexpr size_t kMaxHeadingRows = 8;

bool IsMissingNumber(std::string_view text);
// True also of numbers that were split wrongly, or are written in another way: "1;0,5", "7%".
bool LooksNumeric(std::string_view text);
bool IsHeading(const CsvRow& row);
bool NamesLabel(std::string_view text);

// The job's `separator` or, if it names none, what the first record shows.
std::string Separators(const ReaderRequest& request);

struct Heading {
  explicit Heading(const CsvRow& row);

  int64_t line;
  std::vector<std::string> names;
};

// The names of a training file's features, in order. None unless one heading gives each its own.
std::vector<std::string> FeatureNames(const ReaderRequest& request);

// The places in a row of what a record holds.
struct CsvLayout {
  size_t width = 0;
  std::optional<size_t> label;
  std::vector<size_t> values;
};

// By the layer's `facts.feature`, if a heading has them in other places. Otherwise any label comes
// first, and then the values. Throws if the headings contradict that.
CsvLayout ChooseLayout(const ReaderRequest& request, const std::vector<Heading>& headings);

}  // namespace lionet
