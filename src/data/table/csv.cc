// The "textfile" backend. Where the job names columns, the file is a table (table.h). Otherwise it
// is SINGA's CSV of numbers, where a row is a record: its label, if it has one, and then its
// values.

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "base/text.h"
#include "data/parsed_rows.h"
#include "data/table/csv_header.h"
#include "data/table/table.h"
#include "data/values.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

// Advice, if the row is separated by something that the job does not name.
std::string SeparatorAdvice(const CsvRow& row, const std::string& separators) {
  struct Separator {
    char letter;
    const char* written;
  };
  constexpr std::array<Separator, 5> kUsual = {
      {{';', ";"}, {'\t', "\\t"}, {'|', "|"}, {',', ","}, {' ', " "}}};
  for (const Separator& usual : kUsual) {
    // Commas and spaces occur inside numbers, and tell something only of a row that is one field.
    if (separators.find(usual.letter) != std::string::npos ||
        (row.width > 1 && (usual.letter == ',' || usual.letter == ' '))) {
      continue;
    }
    if (!row.fields.empty() && row.fields.front().find(usual.letter) != std::string::npos) {
      return fmt::format(R"( If "{0}" separates the values, set separator: "{0}" in store_conf.)",
                         usual.written);
    }
  }
  return "";
}

class CsvDataset final : public ParsedRows {
 public:
  explicit CsvDataset(const ReaderRequest& request)
      : ParsedRows(request.path.string(), static_cast<size_t>(request.record_size)),
        name_(request.path.string()),
        layer_(request.layer.name()),
        separators_(Separators(request)),
        record_size_(static_cast<size_t>(request.record_size)),
        may_have_labels_(request.labelled),
        has_labels_(request.labelled && request.layer.store_conf().has_label()) {
    std::vector<Heading> headings;
    std::string complaint;  // If what passed for headings turns out to be all there is.
    ForEachCsvRow(request.path, separators_, columns() + kMaxCsvColumns, [&](const CsvRow& row) {
      if (size() > 0 || !IsHeading(row)) {
        if (size() == 0) layout_ = ChooseLayout(request, headings);
        AddRecord(row);
        return true;
      }
      headings.emplace_back(row);
      complaint = fmt::format("{}:{}: found '{}' where numbers were expected.{}", name_, row.line,
                              Excerpt(row.fields.front(), 40), SeparatorAdvice(row, separators_));
      return headings.size() <= kMaxHeadingRows;
    });
    if (size() == 0 && headings.size() > 1) throw BadInput("{}", complaint);
  }

  void Read(int64_t index, std::span<float> values) const override { Copy(index, 0, values); }
  bool has_labels() const override { return has_labels_; }

 private:
  size_t columns() const { return record_size_ + (has_labels_ ? 1 : 0); }

  [[noreturn]] void RefuseWidth(const CsvRow& row) const {
    if (layout_.width != columns()) {
      throw BadInput("{}:{}: the line has {}, but the header has {}. Correct or remove the line.",
                     name_, row.line, Counted(row.width, "value"), layout_.width);
    }
    std::string advice = SeparatorAdvice(row, separators_);
    const auto values = static_cast<int64_t>(record_size_);
    if (advice.empty() && size() == 0) {
      if (has_labels_ && row.width == values) {
        advice = " If the file has no labels, set has_label: false.";
      } else if (may_have_labels_ && !has_labels_ && row.width == values + 1) {
        advice = " If the first is a label, set has_label: true.";
      } else {
        advice = " Change the shape or the file; only rows without numbers count as a header.";
      }
    }
    throw BadInput("{}:{}: the line has {} value{}, but layer '{}' needs {}{}.{}", name_, row.line,
                   row.width, row.width == 1 ? "" : "s", layer_, columns(),
                   has_labels_ ? fmt::format(": a label, and {} for its shape", values) : "",
                   advice.empty() ? " Correct or remove the line." : advice);
  }

  [[noreturn]] void RefuseValue(const CsvRow& row, size_t column) const {
    const std::string& text = row.fields[column];
    const std::string where = fmt::format("{}:{}: column {}", name_, row.line, column + 1);
    if (IsMissingNumber(text)) {
      throw BadInput(
          "{} has a missing value ('{}'). Fill it in, remove the line, or set `label_column` and "
          "`missing`.",
          where, text);
    }
    std::string advice = SeparatorAdvice(row, separators_);
    if (ParseNumber(text)) {
      advice = " It is outside the range of a float.";
    } else if (advice.empty() && LooksNumeric(text) && text.find(',') != std::string::npos) {
      advice = " Write numbers with a decimal point, and without commas.";
    } else if (advice.empty() && size() == 0 && std::ranges::any_of(row.fields, NamesLabel)) {
      advice = " If the line is a header, remove it: it has numbers among its names.";
    } else if (advice.empty() && column == layout_.label) {
      advice = " Name the column as label_column, or write each label as the number of its class.";
    } else if (advice.empty()) {
      advice = " Write it as a plain number, such as -1.5 or 2e3.";
    }
    throw BadInput("{} holds '{}', which is not a usable number.{}", where, Excerpt(text, 40),
                   advice);
  }

  double NumberAt(const CsvRow& row, size_t column) const {
    const auto number = ParseNumber(row.fields[column]);
    if (!number || !std::isfinite(static_cast<float>(*number))) RefuseValue(row, column);
    return *number;
  }

  void AddRecord(const CsvRow& row) {
    if (row.fields.size() < layout_.width || row.width > static_cast<int64_t>(layout_.width)) {
      RefuseWidth(row);
    }
    const size_t place = layout_.label.value_or(0);
    const std::optional<int32_t> label = has_labels_ ? ToLabel(NumberAt(row, place)) : 0;
    if (!label) {
      throw BadInput(
          "{}:{}: the label {} is not a whole number of a class. The label comes "
          "first; if the file has none, set has_label: false.",
          name_, row.line, Excerpt(row.fields[place], 40));
    }
    values_.clear();
    for (const size_t column : layout_.values) {
      values_.push_back(static_cast<float>(NumberAt(row, column)));
    }
    Add(row.line, *label, values_);
  }

  std::string name_;
  std::string layer_;
  std::string separators_;
  size_t record_size_;
  bool may_have_labels_;
  bool has_labels_;
  CsvLayout layout_;
  std::vector<float> values_;  // Of the row in hand.
};

std::unique_ptr<Dataset> OpenCsv(const ReaderRequest& request) {
  const bool is_statistic = !request.labelled && !request.predicting;
  if (IsTable(request.layer.store_conf()) && !is_statistic) return OpenTable(request);
  return std::make_unique<CsvDataset>(request);
}

void SurveyCsv(const ReaderRequest& request, Survey& survey) {
  if (IsTable(survey.store)) {
    SurveyTable(request, survey);
    return;
  }
  int64_t width = 0;
  size_t headings = 0;
  ForEachCsvRow(request.path, Separators(request), 2, [&](const CsvRow& row) {
    width = row.width;
    return IsHeading(row) && ++headings <= kMaxHeadingRows;
  });
  // What is wrong with a file that has no values is left for the reader to say.
  OfferShape(request, {std::max<int64_t>(1, width - (survey.store.has_label() ? 1 : 0))},
             survey.store);
}

const Registration<Reader> kTextFile({"textfile"}, OpenCsv);
const Registration<Surveyor> kSurveyor({"textfile"}, SurveyCsv);

}  // namespace
}  // namespace lionet
