#include "data/table/csv_header.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

// The names travel with the job's text, which has a limit of its own.
constexpr size_t kMaxNames = 10000;
constexpr size_t kMaxNameBytes = size_t{256} << 10;

bool HasLabel(const ReaderRequest& request) {
  return request.labelled && request.layer.store_conf().has_label();
}

std::string Where(const ReaderRequest& request, const Heading& heading) {
  return fmt::format("{}:{}", request.path.string(), heading.line);
}

// Otherwise a first column of small whole numbers would pass for the labels.
void CheckLabelIsFirst(const ReaderRequest& request, const Heading& heading) {
  const auto label = std::ranges::find_if(heading.names, NamesLabel);
  if (!HasLabel(request) || label == heading.names.end() || label == heading.names.begin()) return;
  throw BadInput(
      "{0}: the header has '{1}' in column {2}, but the label is read from the first. Set "
      "label_column: \"{1}\", or rename that column if it is no label.",
      Where(request, heading), *label, label - heading.names.begin() + 1);
}

// The one column that is no feature or, of several, the one that is named as labels are.
size_t LabelAmong(std::vector<size_t> others, const ReaderRequest& request,
                  const Heading& heading) {
  if (others.empty()) {
    throw BadInput("{}: every column is a feature, so none is left for the label. Add it.",
                   Where(request, heading));
  }
  if (others.size() == 1) return others.front();
  std::vector<std::string> names;
  names.reserve(others.size());
  for (const size_t column : others) names.push_back(heading.names[column]);
  std::erase_if(others, [&](size_t column) { return !NamesLabel(heading.names[column]); });
  if (others.size() == 1) return others.front();
  throw BadInput(
      "{}: any of the columns {} may be the label. Name that one 'label', or remove the others.",
      Where(request, heading), Excerpt(Join(names)));
}

// `features` has the place in a record of each folded name.
CsvLayout LayoutByName(const ReaderRequest& request, const Heading& heading,
                       const std::map<std::string, size_t>& features) {
  const size_t width = heading.names.size();
  CsvLayout layout{width, std::nullopt, std::vector<size_t>(features.size(), width)};
  std::vector<size_t> others;
  for (size_t column = 0; column < width; ++column) {
    const auto feature = features.find(FoldedName(heading.names[column]));
    if (feature == features.end()) {
      others.push_back(column);
      continue;
    }
    size_t& place = layout.values[feature->second];
    if (place < width) {
      throw BadInput("{}: columns {} and {} are both named '{}'. Rename one.",
                     Where(request, heading), place + 1, column + 1,
                     Excerpt(heading.names[column]));
    }
    place = column;
  }
  if (const auto absent = std::ranges::find(layout.values, width); absent != layout.values.end()) {
    const auto index = static_cast<int>(absent - layout.values.begin());
    throw BadInput(
        "{}: there is no column '{}', as the training file has. Name it so, or remove the header "
        "to have the columns read in their order.",
        Where(request, heading), Excerpt(request.layer.store_conf().facts().feature(index).name()));
  }
  if (HasLabel(request)) layout.label = LabelAmong(others, request, heading);
  return layout;
}

}  // namespace

bool IsMissingNumber(std::string_view text) {
  return MarksMissing(text) || IsOneOf(text, {"none"});
}

bool LooksNumeric(std::string_view text) {
  return ParseNumber(text) ||
         (text.find_first_of("0123456789") < text.find_first_of("eE") &&
          text.find_first_not_of("0123456789+-.eE,;|:%'\" \t") == std::string_view::npos);
}

bool IsHeading(const CsvRow& row) {
  return std::ranges::none_of(row.fields, LooksNumeric) &&
         !std::ranges::all_of(row.fields, IsMissingNumber);
}

bool NamesLabel(std::string_view text) {
  return IsOneOf(text, {"label", "labels", "class", "target"});
}

// Spreadsheets also save with semicolons or tabs, which no number holds.
std::string Separators(const ReaderRequest& request) {
  std::string separators = request.layer.store_conf().separator();
  if (request.layer.store_conf().has_separator()) return separators;
  size_t headings = 0;
  ForEachCsvRow(request.path, ",", 1, [&](const CsvRow& row) {
    if (IsHeading(row)) return ++headings <= kMaxHeadingRows;
    const std::string& first = row.fields.front();
    if (const size_t at = first.find_first_of(";\t"); at != std::string::npos) {
      separators = first[at];
    }
    return false;
  });
  return separators;
}

Heading::Heading(const CsvRow& row) : line(row.line), names(row.fields.begin(), row.fields.end()) {
  if (std::ssize(names) > row.width) names.resize(static_cast<size_t>(row.width));
}

std::vector<std::string> FeatureNames(const ReaderRequest& request) {
  const ptrdiff_t labels = HasLabel(request) ? 1 : 0;
  std::vector<Heading> headings;
  int64_t width = 0;
  ForEachCsvRow(request.path, Separators(request), kMaxNames + labels, [&](const CsvRow& row) {
    width = row.width;
    if (!IsHeading(row)) return false;
    headings.emplace_back(row);
    return headings.size() <= kMaxHeadingRows;
  });
  std::vector<std::string> found;
  for (const Heading& heading : headings) {
    CheckLabelIsFirst(request, heading);
    if (std::ssize(heading.names) != width) continue;
    std::set<std::string> distinct;
    size_t bytes = 0;
    for (const std::string& name : heading.names) {
      distinct.insert(FoldedName(name));
      bytes += name.size();
    }
    if (std::ssize(distinct) < width || bytes > kMaxNameBytes) continue;
    if (!found.empty()) return {};  // Either may be a title, or a row of units.
    found.assign(heading.names.begin() + labels, heading.names.end());
  }
  return found;
}

CsvLayout ChooseLayout(const ReaderRequest& request, const std::vector<Heading>& headings) {
  std::map<std::string, size_t> features;
  for (const ColumnFactsProto& feature : request.layer.store_conf().facts().feature()) {
    features.emplace(FoldedName(feature.name()), features.size());
  }
  const auto known_names = [&](const Heading& heading) {
    return std::ranges::count_if(heading.names, [&](const std::string& name) {
      return !name.empty() && features.contains(FoldedName(name));
    });
  };
  const auto header = std::ranges::max_element(headings, {}, known_names);
  const size_t labels = HasLabel(request) ? 1 : 0;
  const auto count = static_cast<size_t>(request.record_size);
  // Where no known name has moved, any others are the training file's columns under new names.
  const auto in_order = [&](const Heading& heading) {
    for (size_t column = 0; column < heading.names.size(); ++column) {
      const auto known = features.find(FoldedName(heading.names[column]));
      if (known != features.end() && labels + known->second != column) return false;
    }
    return heading.names.size() == labels + count;
  };
  if (features.size() == count && header != headings.end() && known_names(*header) > 0 &&
      !in_order(*header)) {
    return LayoutByName(request, *header, features);
  }
  for (const Heading& heading : headings) CheckLabelIsFirst(request, heading);
  CsvLayout layout{labels + count, std::nullopt, std::vector<size_t>(count)};
  if (labels > 0) layout.label = 0;
  std::iota(layout.values.begin(), layout.values.end(), labels);
  return layout;
}

}  // namespace lionet
