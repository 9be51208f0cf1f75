#include "data/table/table_file.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/table/json_rows.h"
#include "data/text/text_stream.h"
#include "job/columns.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

// For a row that is a single value.
std::string SeparatorAdvice(const std::string& text) {
  const size_t at = text.find_first_of(";\t|, ");
  if (at == std::string::npos) return "";
  return fmt::format(R"( If "{0}" separates the values, set separator: "{0}" in store_conf.)",
                     text[at] == '\t' ? "\\t" : text.substr(at, 1));
}

}  // namespace

TableFile::TableFile(const ReaderRequest& request, const std::vector<std::string>& wanted,
                     bool positional)
    : request_(request),
      store_(request.layer.store_conf()),
      positional_(positional),
      numbers_(store_),
      header_(FindHeader(request, wanted, positional)),
      width_(header_.names.size()),
      width_reason_(fmt::format("the header has {}. Correct the line, and put quotes round a value "
                                "that holds the separator.",
                                width_)) {
  std::vector<std::string>& names = header_.names;
  for (size_t column = 0; column < names.size(); ++column) {
    if (!positional && !store_.has_header()) names[column] = std::to_string(column + 1);
    by_folded_name_.emplace(FoldedName(names[column]), column);
  }
  if (positional) return;
  if (names.empty()) throw BadInput("{}: the file is empty", request.path.string());
  if (names.size() > kMaxCsvColumns) {
    throw BadInput("{}: it is past the limit of {} columns", request.path.string(), kMaxCsvColumns);
  }
  const auto is_value = [](const std::string& name) {
    return MarksMissing(name) || ParseNumber(name).has_value();
  };
  if (!store_.has_has_header() && std::ranges::all_of(names, is_value)) {
    throw BadInput("{}: the line holds only numbers. Say by `has_header` whether they are names.",
                   Where(header_.line));
  }
  if (!std::ranges::all_of(names, IsUtf8)) {
    throw BadInput("{}: the header is not UTF-8. {}", Where(header_.line), kEncodingAdvice);
  }
  // New data need not have a column that is no feature.
  for (const std::string& name : store_.category_column()) {
    if (by_folded_name_.contains(FoldedName(name))) categories_.insert(Find(name));
  }
  for (const std::string& name : store_.date_column()) {
    if (by_folded_name_.contains(FoldedName(name))) declared_dates_.insert(Find(name));
  }
  // A test's own layer need not declare again what training read as dates.
  for (const ColumnFactsProto& feature : store_.facts().feature()) {
    if (IsDate(feature)) declared_dates_.insert(Find(feature.name()));
  }
  // Such as NA for North America.
  if (store_.has_series_column()) AddWord(Find(store_.series_column()), "NA");
  if (store_.has_date_order() && std::ranges::count(kDateOrders, store_.date_order()) == 0) {
    throw BadInput(R"(date_order is "dmy", "mdy" or "ymd", and not "{}")",
                   Excerpt(store_.date_order()));
  }
}

size_t TableFile::Find(const std::string& name) const {
  std::vector<size_t> found;
  const auto alike = by_folded_name_.equal_range(FoldedName(name));
  for (auto entry = alike.first; entry != alike.second; ++entry) found.push_back(entry->second);
  const auto differs = [&](size_t column) { return names()[column] != name; };
  if (!std::ranges::all_of(found, differs)) std::erase_if(found, differs);
  if (found.size() == 1) return found.front();
  if (found.size() > 1) {
    throw BadInput("{}: columns {} and {} are both named '{}'. Rename one.", Where(header_.line),
                   found[0] + 1, found[1] + 1, Excerpt(name));
  }
  const char* advice = "";
  if (store_.has_header() && !header_.is_json) {
    advice = store_.text_column().empty() ? " If it has no header, set `has_header: false`."
                                          : " A header must name them.";
  }
  if (positional_) advice = " Without a header, they would be read in their order.";
  throw BadInput("{}: there is no column '{}'.{} The file's columns are: {}.{}",
                 Where(header_.line), Excerpt(name), Suggestion(name, names()),
                 Excerpt(Join(names()), 300), advice);
}

TableColumns TableFile::PositionalColumns(const std::vector<std::string>& wanted) {
  const size_t labels = request_.labelled && store_.has_label() ? 1 : 0;
  const auto values = static_cast<size_t>(request_.record_size);
  // Where no known name has moved, any others are the training file's columns under new names.
  bool moved = false;
  for (size_t i = 0; i < values && wanted.size() == values; ++i) {
    if (wanted[i].empty() || !by_folded_name_.contains(FoldedName(wanted[i]))) continue;
    moved |= Find(wanted[i]) != labels + i || width_ != labels + values;
  }
  TableColumns columns;
  if (moved) {
    for (const std::string& name : wanted) columns.features.push_back(Find(name));
    if (labels > 0) columns.label = LabelBeside(columns.features);
    return columns;
  }
  // Otherwise a first column of small whole numbers would pass for the labels.
  const auto label = std::ranges::find_if(names(), NamesLabel);
  if (labels > 0 && label != names().end() && label != names().begin()) {
    throw BadInput(
        "{0}: the header has '{1}' in column {2}, but the label is read from the first. Set "
        "label_column: \"{1}\", or rename that column if it is no label.",
        Where(header_.line), *label, label - names().begin() + 1);
  }
  width_ = labels + values;
  const char* advice = "Change the shape or the file; only rows without numbers count as a header.";
  if (header_.width == width_) {
    advice = "Correct or remove the line.";
  } else if (header_.width == values) {
    advice = "If the file has no labels, set has_label: false.";
  } else if (header_.width == values + 1 && request_.labelled) {
    advice = "If the first is a label, set has_label: true.";
  }
  width_reason_ = fmt::format("layer '{}' needs {}{}. {}", request_.layer.name(), width_,
                              labels > 0 ? ", with the label" : "", advice);
  if (labels > 0) columns.label = 0;
  columns.features.resize(values);
  std::iota(columns.features.begin(), columns.features.end(), labels);
  return columns;
}

TableColumns TableFile::KeyColumns(bool labelled) const {
  TableColumns columns;
  if (store_.has_series_column()) columns.series = Find(store_.series_column());
  if (store_.has_image_column()) columns.image = Find(store_.image_column());
  if (!labelled) return columns;
  if (store_.has_weight_column()) columns.weight = Find(store_.weight_column());
  if (store_.has_group_column()) columns.group = Find(store_.group_column());
  if (store_.has_time_column()) columns.time = Find(store_.time_column());
  if (store_.has_mask_column()) columns.mask = Find(store_.mask_column());
  return columns;
}

// The one column that is no feature or, of several, the one that is named as labels are.
size_t TableFile::LabelBeside(const std::vector<size_t>& features) const {
  std::set<size_t> others;
  for (size_t column = 0; column < width_; ++column) others.insert(column);
  for (const size_t column : features) others.erase(column);
  if (others.empty()) {
    throw BadInput("{}: every column is a feature, so none is left for the label. Add it.",
                   Where(header_.line));
  }
  std::vector<std::string> listed;
  listed.reserve(others.size());
  for (const size_t column : others) listed.push_back(names()[column]);
  if (others.size() > 1) std::erase_if(others, [&](size_t at) { return !NamesLabel(names()[at]); });
  if (others.size() == 1) return *others.begin();
  throw BadInput(
      "{}: any of the columns {} may be the label. Name that one 'label', or remove the others.",
      Where(header_.line), Excerpt(Join(listed)));
}

// In a table of one column, an empty line may be a row whose value is missing. It is taken for one
// where the job expects gaps, and where a row's place matters: in a series, and in new data, whose
// answers are in step with it. It is not, if every line has an empty one below it.
bool TableFile::CountsEmptyLines() const {
  if (width_ != 1) return false;
  if (store_.missing() != StoreProto::kRefuse) return true;
  if (!request_.predicting && !store_.has_window()) return false;
  bool double_spaced = true;
  bool follows_text = false;
  ForEachCsvRow(header_.format, 1, [&](const CsvRow& row) {
    double_spaced = !std::exchange(follows_text, !row.fields.empty()) || row.fields.empty();
    return double_spaced;
  });
  return !double_spaced || follows_text;
}

void TableFile::ForEachRow(const Visitor& visit) const {
  if (header_.is_json) return ForEachJsonRow(header_.format, names(), visit);
  const bool counts_empty_lines = CountsEmptyLines();
  int64_t empty_lines = 0;  // Just above the row. Those at the end of the file are no rows.
  ForEachCsvRow(header_.format, width_, [&](const CsvRow& row) {
    // An empty row is a missing value only in a table of one column. pandas writes it as "".
    const bool is_empty = row.width == 0 && (width_ > 1 || row.fields.empty());
    // The records of a file of numbers start at the first number, which may not be the first row.
    if (row.line < header_.first_line && !(is_empty && positional_)) {
      empty_lines = 0;
      return true;
    }
    if (is_empty) {
      empty_lines += counts_empty_lines ? 1 : 0;
      return true;
    }
    for (; empty_lines > 0; --empty_lines) visit({row.line - empty_lines, {}, 0});
    // The header again, where files were joined.
    if (header_.first_line > 1 && std::ranges::equal(row.fields, names())) return true;
    // Between blanks, a short row does not show which of its values is missing.
    const bool shifted = header_.format.has_blanks() && row.width > 1;
    const bool is_short = row.fields.size() < width_ && (positional_ || shifted);
    if (is_short && !positional_ && store_.missing() == StoreProto::kSkip) {
      visit({row.line, {}, 0});
    } else if (is_short || row.width > width_) {
      throw BadInput("{}: the line has {}, but {}{}", Where(row.line), Counted(row.width, "value"),
                     width_reason_, row.width == 1 ? SeparatorAdvice(row.fields.front()) : "");
    } else {
      visit(row);
    }
    return true;
  });
}

void TableFile::RefuseMissing(const CsvRow& row, size_t column) const {
  const std::string& text = Text(row, column);
  std::string advice =
      fmt::format("Fill it in, or set {}`missing` to kSkip or kFill in store_conf.",
                  positional_ ? "`label_column`, and " : "");
  if (row.fields.empty() && width_ == 1) advice += " If the empty line is no row, remove it.";
  if (!text.empty() && !positional_)
    advice += " If it is a class or a category, name the column as category_column.";
  throw Fault(row.line, column, fmt::format("has a missing value ('{}'). {}", text, advice));
}

bool TableFile::Keeps(const CsvRow& row, const TableColumns& columns) {
  int64_t gaps = 0;
  const auto count_gap = [&](size_t column) {
    if (positional_ || store_.missing() == StoreProto::kRefuse) RefuseMissing(row, column);
    ++gaps;
  };
  // A sample may have none of several labels.
  if (columns.label && IsMissing(row, *columns.label) &&
      !(store_.multi_label() && Text(row, *columns.label).empty())) {
    count_gap(*columns.label);
  }
  for (const std::optional<size_t>& column :
       {columns.weight, columns.group, columns.time, columns.series, columns.image, columns.mask}) {
    if (column && IsMissing(row, *column)) count_gap(*column);
  }
  // A row of a series keeps its place in time, whatever numbers it lacks.
  const bool is_series = !positional_ && store_.has_window();
  for (const size_t column : columns.targets) {
    if (!is_series && IsMissing(row, column)) count_gap(column);
  }
  const bool has_answers = gaps == 0;
  for (const size_t column : columns.features) {
    if (IsMissing(row, column)) count_gap(column);
  }
  const bool fills = store_.missing() == StoreProto::kFill;
  if (!has_answers ||
      (gaps > 0 && (is_series ? IsNote(row) && !columns.time : !fills || IsNote(row)))) {
    CountSkipped(row);
    return false;
  }
  filled_ += fills ? gaps : 0;
  return true;
}

void TableFile::ForEachKeptRow(const TableColumns& columns, const Visitor& visit) {
  skipped_ = filled_ = 0;
  int64_t totals = 0;
  int64_t total_line = 0;  // If the last row so far is one.
  ForEachRow([&](const CsvRow& row) {
    const bool kept = Keeps(row, columns);
    const bool is_total = IsOneOf(Text(row, 0), {"total", "totals", "grand total", "sum"});
    totals += is_total ? 1 : 0;
    total_line = is_total && kept ? row.line : 0;
    if (kept) visit(row);
  });
  if (totals == 1 && total_line > 0 && std::ranges::count(columns.texts, 0) == 0) {
    throw BadInput("{}: the last line is a total, and no sample. Remove it.", Where(total_line));
  }
}

double TableFile::Number(const CsvRow& row, size_t column) {
  const double number = numbers_.Read(Text(row, column), row.line, column);
  if (!std::isinf(static_cast<float>(number))) return number;
  throw Holds(row.line, column, Text(row, column), "which is outside the range of a float.");
}

bool TableFile::IsIgnoredLabel(const std::string& text) const {
  return store_.has_ignore_label() && ParseNumber(text) == store_.ignore_label();
}

// The job's order; or the only one that all of the column's dates fit; or else the training file's.
// Nothing if those that fit read all dates alike, as they do 01/01/2024.
std::optional<size_t> TableFile::FindDateOrder(const CsvRow& asking, size_t column) const {
  const auto place = [](std::string_view order) {
    return static_cast<size_t>(std::ranges::find(kDateOrders, order) - kDateOrders.begin());
  };
  if (store_.has_date_order()) return place(store_.date_order());
  std::vector<size_t> fitting = {0, 1, 2};
  std::set<std::pair<size_t, size_t>> differing;  // The orders that read some date differently.
  ForEachRow([&](const CsvRow& row) {
    const DateReadings dates = ReadDate(Text(row, column), false);
    if (dates == DateReadings()) return;
    std::erase_if(fitting, [&](size_t order) { return !dates.at(order); });
    if (fitting.empty()) {
      throw Holds(row.line, column, Text(row, column),
                  "whose day and month stand otherwise than in the dates above it. Write them all "
                  "alike, best as 2024-01-31.");
    }
    for (const auto& pair : {std::pair<size_t, size_t>(0, 1), {0, 2}, {1, 2}}) {
      if (dates.at(pair.first) != dates.at(pair.second)) differing.insert(pair);
    }
  });
  const auto differs = [&](size_t order) { return differing.contains({fitting[0], order}); };
  if (std::ranges::none_of(fitting, differs)) {
    return fitting.size() == 1 ? std::optional(fitting[0]) : std::nullopt;
  }
  const auto tells = [&](const ColumnFactsProto& facts) {
    return FoldedName(facts.name()) == FoldedName(names()[column]) &&
           std::ranges::count(fitting, place(facts.date_order())) > 0;
  };
  const DataFactsProto& trained = store_.facts();
  if (tells(trained.time())) return place(trained.time().date_order());
  const auto feature = std::ranges::find_if(trained.feature(), tells);
  if (feature != trained.feature().end()) return place(feature->date_order());
  std::vector<std::string> choices;
  for (const size_t order : fitting)
    choices.push_back(fmt::format("\"{}\"", kDateOrders.at(order)));
  throw Holds(asking.line, column, Text(asking, column),
              fmt::format("and none of its dates shows whether the day or the {} comes first. Set "
                          "`date_order` to {} in store_conf.",
                          fitting.back() == 1 ? "month" : "month or year", Join(choices, " or ")));
}

Date TableFile::DateOf(const CsvRow& row, size_t column) {
  const std::string& text = Text(row, column);
  const DateReadings dates = ReadDate(text, IsDeclaredDate(column));
  if (dates == DateReadings()) {
    throw Holds(row.line, column, text,
                "which is no date. Write it as 2024-01-31 or 2024-01-31 14:30 or, if the column "
                "holds codes, name it as category_column.");
  }
  if (dates[0] == dates[1] && dates[1] == dates[2]) return *dates[0];
  if (!date_orders_.contains(column)) date_orders_[column] = FindDateOrder(row, column);
  const std::optional<size_t> order = date_orders_[column];
  if (!order) return dates[0] == dates[1] ? *dates[0] : *dates[2];  // The one that two agree on.
  if (dates.at(*order)) return *dates.at(*order);
  throw Holds(row.line, column, text,
              fmt::format(R"(which is no date under `date_order: "{}"`.)", DateOrder(column)));
}

std::string TableFile::DateOrder(size_t column) const {
  const auto order = date_orders_.find(column);
  if (order == date_orders_.end() || !order->second) return store_.date_order();
  return std::string(kDateOrders.at(*order->second));
}

double TableFile::Time(const CsvRow& row, size_t column) {
  const double number = IsDeclaredDate(column) ? NAN : Number(row, column);
  if (!times_are_numbers_) times_are_numbers_ = !std::isnan(number);
  if (!*times_are_numbers_) return DateOf(row, column).instant();
  if (!std::isnan(number)) return number;
  throw Holds(row.line, column, Text(row, column), "but the times above it are numbers.");
}

bool TableFile::SettleDecimalMarks() {
  const std::optional<NumberReader::Cell> open = numbers_.Settle();
  if (!open) return numbers_.changed();
  throw Holds(
      open->line, open->column, open->text,
      fmt::format(R"(whose mark may start a fraction or group thousands. Set {}`decimal_mark` )"
                  R"(to "." or "," in store_conf.)",
                  positional_ ? "`label_column`, and " : ""));
}

std::string TableFile::Where(int64_t line) const {
  return fmt::format("{}:{}", request_.path.string(), line);
}

Error TableFile::Fault(int64_t line, size_t column, const std::string& rest) const {
  const std::string name =
      column < names().size() ? fmt::format(" ('{}')", Excerpt(names()[column], 40)) : "";
  return BadInput("{}: column {}{} {}", Where(line), column + 1, name, rest);
}

Error TableFile::Holds(int64_t line, size_t column, const std::string& text,
                       const std::string& rest) const {
  if (!IsUtf8(text)) return Fault(line, column, fmt::format("is not UTF-8. {}", kEncodingAdvice));
  return Fault(line, column, fmt::format("holds '{}', {}", Excerpt(text, 40), rest));
}

void TableFile::CountSkipped(const CsvRow& row) {
  if (skipped_++ == 0) first_skipped_line_ = row.line;
}

std::vector<std::string> TableFile::Notes() const {
  const std::string path = request_.path.string();
  std::vector<std::string> notes;
  if (skipped_ > 0) {
    notes.push_back(fmt::format("{}: skipped {} with a missing value, the first on line {}", path,
                                Counted(skipped_, "row"), first_skipped_line_));
  }
  if (filled_ > 0) {
    notes.push_back(fmt::format("{}: filled in {}", path, Counted(filled_, "missing value")));
  }
  return notes;
}

}  // namespace lionet
