// The "textfile" backend: a CSV file of numbers, held in memory. A row is a record: its label, if
// it has one, and then its values.

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "data/csv_rows.h"
#include "data/record_shape.h"
#include "data/values.h"
#include "job/excerpt.h"
#include "lionet/layer.pb.h"
#include "lionet/reader.h"

namespace lionet {
namespace {

// A title, a note and the column names may stand above the first record.
constexpr int kMaxHeadingRows = 8;

std::optional<double> ParseNumber(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double number = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

bool IsOneOf(std::string_view text, std::initializer_list<std::string_view> lower_case_words) {
  return std::ranges::any_of(lower_case_words, [&](std::string_view word) {
    return std::ranges::equal(text, word, {},
                              [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  });
}

bool IsMissing(std::string_view text) {
  return IsOneOf(text, {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "?", "-"});
}

// True also of numbers that were split wrongly, or are written in another way: "1;0,5", "7%".
bool LooksNumeric(std::string_view text) {
  return ParseNumber(text) ||
         (text.find_first_of("0123456789") < text.find_first_of("eE") &&
          text.find_first_not_of("0123456789+-.eE,;|:%'\" \t") == std::string_view::npos);
}

bool IsHeading(const CsvRow& row) {
  return std::ranges::none_of(row.fields, LooksNumeric) &&
         !std::ranges::all_of(row.fields, IsMissing);
}

bool NamesLabel(std::string_view text) {
  return IsOneOf(text, {"label", "labels", "class", "target"});
}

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

// Spreadsheets also save with semicolons or tabs, which no number holds. If the job names no
// separator, one of them in the first record settles the matter.
std::string Separators(const ReaderRequest& request) {
  std::string separators = request.layer.store_conf().separator();
  if (request.layer.store_conf().has_separator()) return separators;
  int headings = 0;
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

class CsvDataset : public Dataset {
 public:
  explicit CsvDataset(const ReaderRequest& request)
      : name_(request.path.string()),
        layer_(request.layer.name()),
        separators_(Separators(request)),
        record_size_(static_cast<size_t>(request.record_size)),
        may_have_labels_(request.labelled),
        has_labels_(request.labelled && request.layer.store_conf().has_label()) {
    int headings = 0;
    std::string complaint;  // If what passed for headings turns out to be all there is.
    ForEachCsvRow(request.path, separators_, columns() + 1, [&](const CsvRow& row) {
      if (!lines_.empty() || !IsHeading(row)) {
        AddRecord(row);
        return true;
      }
      CheckLabelIsFirst(row);
      complaint = fmt::format("{}:{}: found '{}' where numbers were expected.{}", name_, row.line,
                              Excerpt(row.fields.front(), 40), SeparatorAdvice(row, separators_));
      return ++headings <= kMaxHeadingRows;
    });
    if (lines_.empty() && headings > 1) throw BadInput("{}", complaint);
  }

  int64_t size() const override { return static_cast<int64_t>(lines_.size()); }
  void Read(int64_t index, std::span<float> values) const override {
    std::copy_n(&values_[static_cast<size_t>(index) * record_size_], record_size_, values.begin());
  }
  bool has_labels() const override { return has_labels_; }
  int32_t Label(int64_t index) const override { return labels_[static_cast<size_t>(index)]; }
  std::string Where(int64_t index) const override {
    return fmt::format("{}:{}", name_, lines_[static_cast<size_t>(index)]);
  }

 private:
  size_t columns() const { return record_size_ + (has_labels_ ? 1 : 0); }

  // Otherwise a first column of small whole numbers would pass for the labels.
  void CheckLabelIsFirst(const CsvRow& heading) const {
    const auto label = std::ranges::find_if(heading.fields, NamesLabel);
    if (has_labels_ && label != heading.fields.end() && label != heading.fields.begin()) {
      throw BadInput(
          "{}:{}: the header has '{}' in column {}, but the label is read from the "
          "first. Move that column to the front, or rename it if it is no label.",
          name_, heading.line, *label, label - heading.fields.begin() + 1);
    }
  }

  [[noreturn]] void RefuseWidth(const CsvRow& row) const {
    std::string advice = SeparatorAdvice(row, separators_);
    const auto values = static_cast<int64_t>(record_size_);
    if (advice.empty() && lines_.empty()) {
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
    if (IsMissing(text)) {
      throw BadInput("{} has a missing value ('{}'). Fill it in, or remove the line.", where, text);
    }
    std::string advice = SeparatorAdvice(row, separators_);
    if (ParseNumber(text)) {
      advice = " It is outside the range of a float.";
    } else if (advice.empty() && LooksNumeric(text) && text.find(',') != std::string::npos) {
      advice = " Write numbers with a decimal point, and without commas.";
    } else if (advice.empty() && lines_.empty() && std::ranges::any_of(row.fields, NamesLabel)) {
      advice = " If the line is a header, remove it: it has numbers among its names.";
    } else if (advice.empty() && has_labels_ && column == 0) {
      advice = " Write each label as the number of its class, from 0.";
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
    if (row.fields.size() < columns() || row.width > static_cast<int64_t>(columns())) {
      RefuseWidth(row);
    }
    if (has_labels_) {
      const auto label = ToLabel(NumberAt(row, 0));
      if (!label) {
        throw BadInput(
            "{}:{}: the label {} is not a whole number of a class. The label comes "
            "first; if the file has none, set has_label: false.",
            name_, row.line, Excerpt(row.fields.front(), 40));
      }
      labels_.push_back(*label);
    }
    for (size_t column = has_labels_ ? 1 : 0; column < columns(); ++column) {
      values_.push_back(static_cast<float>(NumberAt(row, column)));
    }
    lines_.push_back(row.line);
  }

  std::string name_;
  std::string layer_;
  std::string separators_;
  size_t record_size_;
  bool may_have_labels_;
  bool has_labels_;
  std::vector<float> values_;
  std::vector<int32_t> labels_;
  std::vector<int64_t> lines_;
};

std::unique_ptr<Dataset> OpenCsv(const ReaderRequest& request) {
  return std::make_unique<CsvDataset>(request);
}

const Registration<Reader> kTextFile({"textfile"}, OpenCsv);

}  // namespace

Shape CsvRecordShape(const ReaderRequest& request) {
  int64_t width = 0;
  int headings = 0;
  ForEachCsvRow(request.path, Separators(request), 1, [&](const CsvRow& row) {
    width = row.width;
    return IsHeading(row) && ++headings <= kMaxHeadingRows;
  });
  // What is wrong with a file that has no values is left for the reader to say.
  return {std::max<int64_t>(1, width - (request.layer.store_conf().has_label() ? 1 : 0))};
}

}  // namespace lionet
