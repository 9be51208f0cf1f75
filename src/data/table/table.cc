#include "data/table/table.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/parsed_rows.h"
#include "data/table/table_file.h"
#include "data/values.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

using Names = google::protobuf::RepeatedPtrField<std::string>;

// Finds a name's place in a list: as it is or else, since a spreadsheet may save True as TRUE, in
// any case.
class Places {
 public:
  explicit Places(const Names& names) : names_(names.begin(), names.end()) {
    for (int i = 0; i < names.size(); ++i) places_.emplace(CategoryName(names[i]), i);
    for (int i = 0; i < names.size(); ++i) lowered_.emplace(Lowered(names[i]), i);
  }

  std::optional<int32_t> Find(const std::string& text) const {
    if (const auto found = places_.find(CategoryName(text)); found != places_.end()) {
      return found->second;
    }
    const std::string lowered = Lowered(text);
    return lowered_.count(lowered) == 1 ? std::optional(lowered_.find(lowered)->second)
                                        : std::nullopt;
  }

  std::string Unknown(const std::string& text, const char* what) const {
    return fmt::format("holds '{}', which is none of the training {} ({}).{}", Excerpt(text, 40),
                       what, Excerpt(Join(names_)), Suggestion(Excerpt(text), names_));
  }

 private:
  std::vector<std::string> names_;
  std::map<std::string, int32_t> places_;
  std::multimap<std::string, int32_t> lowered_;
};

// Keeps one number for each column, then each target: for a category its place, or -1.
class Table final : public ParsedRows {
 public:
  Table(const ReaderRequest& request, std::vector<std::string>* notes)
      : ParsedRows(request.path.string(), request.layer.store_conf().facts().feature_size() +
                                              request.layer.store_conf().facts().target_size()),
        store_(request.layer.store_conf()),
        facts_(store_.facts()),
        classes_(facts_.class_name()),
        has_labels_(request.labelled && store_.has_label_column()) {
    std::vector<std::string> wanted;
    for (const ColumnFactsProto& feature : facts_.feature()) wanted.push_back(feature.name());
    TableFile file(request.path, store_, wanted);
    for (const ColumnFactsProto& feature : facts_.feature()) {
      columns_.features.push_back(file.Find(feature.name()));
      categories_.emplace_back(feature.category());
    }
    for (const ColumnFactsProto& target : facts_.target()) {
      if (request.labelled) columns_.targets.push_back(file.Find(target.name()));
    }
    if (has_labels_) columns_.label = file.Find(store_.label_column());
    std::vector<float> numbers(facts_.feature_size() + facts_.target_size());
    file.ForEachRow(columns_, [&](const CsvRow& row) {
      if (!Parse(file, row, numbers)) return;
      Add(row.line, columns_.label ? LabelOf(file, row, *columns_.label) : 0, numbers);
    });
    if (notes != nullptr) *notes = file.Notes();
  }

  void Read(int64_t index, std::span<float> values) const override {
    thread_local std::vector<float> kept;
    kept.resize(columns_.features.size());
    Copy(index, 0, kept);
    auto value = values.begin();
    for (int i = 0; i < facts_.feature_size(); ++i) {
      const int categories = facts_.feature(i).category_size();
      if (categories == 0) *value++ = kept[i];
      for (int place = 0; place < categories; ++place) {
        *value++ = kept[i] == static_cast<float>(place) ? 1 : 0;
      }
    }
  }
  void ReadTargets(int64_t index, std::span<float> targets) const override {
    Copy(index, columns_.features.size(), targets);
  }
  bool has_labels() const override { return has_labels_; }

 private:
  float NumberOf(TableFile& file, const CsvRow& row, size_t column,
                 const ColumnFactsProto& facts) const {
    const double filling = store_.has_fill_value() ? store_.fill_value() : facts.mean();
    const std::optional<double> number =
        file.IsMissing(row, column) ? filling : file.Number(row, column);
    const double scaled = number ? (*number - facts.offset()) / facts.scale() : NAN;
    if (std::abs(scaled) <= std::numeric_limits<float>::max()) return static_cast<float>(scaled);
    throw file.Fault(row.line, column,
                     fmt::format("holds '{}', which is not a usable number. Write it as a plain "
                                 "number, such as -1.5 or 2e3.",
                                 Excerpt(TableFile::Text(row, column), 40)));
  }

  // False if the row is skipped. A category that training has not seen counts as missing.
  bool Parse(TableFile& file, const CsvRow& row, std::vector<float>& numbers) const {
    for (int i = 0; i < facts_.feature_size(); ++i) {
      const size_t column = columns_.features[i];
      if (facts_.feature(i).category_size() == 0) {
        numbers[i] = NumberOf(file, row, column, facts_.feature(i));
        continue;
      }
      const std::string& text = TableFile::Text(row, column);
      const std::optional<int32_t> place = categories_[i].Find(text);
      numbers[i] = static_cast<float>(place.value_or(-1));
      if (place || file.IsMissing(row, column)) continue;
      if (store_.missing() == StoreProto::kRefuse) {
        throw file.Fault(row.line, column,
                         categories_[i].Unknown(text, "categories") +
                             " Correct it, or set `missing` to take it for a missing value.");
      }
      if (store_.missing() == StoreProto::kSkip) {
        file.CountSkipped(row);
        return false;
      }
      file.CountFilled();
    }
    for (int i = 0; i < std::ssize(columns_.targets); ++i) {
      numbers[facts_.feature_size() + i] =
          NumberOf(file, row, columns_.targets[i], facts_.target(i));
    }
    return true;
  }

  // Where the job names the classes, the file may number them.
  int32_t LabelOf(const TableFile& file, const CsvRow& row, size_t column) const {
    const std::string& text = TableFile::Text(row, column);
    std::optional<int32_t> label = classes_.Find(text);
    if (!label && (store_.class_name_size() > 0 || store_.has_class_file())) {
      label = ToLabel(ParseNumber(text).value_or(-1));
    }
    if (label && *label >= 0 && *label < facts_.class_name_size()) return *label;
    throw file.Fault(row.line, column, classes_.Unknown(text, "classes"));
  }

  const StoreProto store_;
  const DataFactsProto& facts_;
  Places classes_;
  std::vector<Places> categories_;
  bool has_labels_;
  TableColumns columns_;
};

}  // namespace

bool IsTable(const StoreProto& store) {
  const int named = store.target_column_size() + store.column_size() + store.ignore_column_size() +
                    store.category_column_size();
  return named > 0 || store.has_label_column() || store.has_missing() || store.standardize() ||
         store.has_has_header() || store.has_decimal_mark();
}

int64_t FeatureWidth(const DataFactsProto& facts) {
  int64_t width = 0;
  for (const ColumnFactsProto& feature : facts.feature()) {
    width += std::max(1, feature.category_size());
  }
  return width;
}

std::unique_ptr<Dataset> OpenTable(const ReaderRequest& request, std::vector<std::string>* notes) {
  const StoreProto& store = request.layer.store_conf();
  const DataFactsProto& facts = store.facts();
  if (facts.feature_size() == 0) {
    throw BadInput("{}: neither the training data nor a checkpoint is there to tell its columns",
                   request.path.string());
  }
  if (facts.target_size() != store.target_column_size()) {
    throw BadInput("{}: layer '{}' names {}, but training has {}", request.path.string(),
                   request.layer.name(), Counted(store.target_column_size(), "target_column"),
                   facts.target_size());
  }
  if (FeatureWidth(facts) != ElementCount(RecordShape(store))) {
    throw BadInput(
        "{}: its columns make {}, with one for each category, but the shape of layer '{}' is {}. "
        "Leave `shape` out, or choose the columns.",
        request.path.string(), Counted(FeatureWidth(facts), "value"), request.layer.name(),
        ToString(RecordShape(store)));
  }
  return std::make_unique<Table>(request, notes);
}

}  // namespace lionet
