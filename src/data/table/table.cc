#include "data/table/table.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/file_kind.h"
#include "data/stored_bytes.h"
#include "data/table/table_file.h"
#include "data/text/text_column.h"
#include "data/text/text_stream.h"
#include "data/values.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

// The classes, or a column's categories.
class Categories {
 public:
  explicit Categories(const google::protobuf::RepeatedPtrField<std::string>& names)
      : names_(names.begin(), names.end()) {
    for (int i = 0; i < names.size(); ++i) {
      exact_.emplace(names[i], i);
      alike_.emplace(Lowered(PlainSpelling(names[i])), i);
    }
    // These come second, since a checkpoint may list both of Unicode's spellings of a word.
    for (int i = 0; i < names.size(); ++i) exact_.emplace(Decomposed(names[i]), i);
  }

  // A name's place. Other programs save True as TRUE, 007 as 7 and 3 as 3.0, so such a spelling
  // will do if it fits only one. Two codes such as 250.0 and 250.00 never match.
  std::optional<int32_t> Find(const std::string& text) const {
    auto found = exact_.find(text);
    if (found == exact_.end()) found = exact_.find(Decomposed(text));
    if (found != exact_.end()) return found->second;
    const std::string plain = PlainSpelling(text);
    if (alike_.count(Lowered(plain)) != 1) return std::nullopt;
    const int32_t place = alike_.find(Lowered(plain))->second;
    return text == plain || names_[place] == plain ? std::optional(place) : std::nullopt;
  }

  std::string Unknown(const std::string& text, const char* what) const {
    return fmt::format("which is none of the training {} ({}).{}", what, Excerpt(Join(names_)),
                       Suggestion(Excerpt(text), names_));
  }

 private:
  std::vector<std::string> names_;
  std::map<std::string, int32_t> exact_;
  std::multimap<std::string, int32_t> alike_;
};

// The values that a record holds for the features of these facts.
int64_t FeatureWidth(const DataFactsProto& facts) {
  int64_t width = 0;
  for (const ColumnFactsProto& feature : facts.feature()) {
    width += std::max(1, feature.category_size());
  }
  return width;
}

// Parses the file once. A stored row is a Head, a float for each feature, which for a category is
// its place or -1, and a float for each target.
class Table final : public Dataset {
 public:
  // `notes` gets what was skipped and filled in.
  Table(const ReaderRequest& request, bool positional, std::vector<std::string>* notes = nullptr)
      : name_(request.path.string()),
        store_(request.layer.store_conf()),
        facts_(store_.facts()),
        positional_(positional),
        classes_(facts_.class_name()) {
    std::vector<std::string> wanted;
    for (const ColumnFactsProto& feature : facts_.feature()) wanted.push_back(feature.name());
    if (!positional && store_.text_column_size() > 0) {
      wanted.assign(store_.text_column().begin(), store_.text_column().end());
      texts_.emplace(request);
    }
    TableFile file(request, wanted, positional);
    columns_ = positional ? file.PositionalColumns(wanted) : NamedColumns(file, request);
    AddField({kValuesField, DType::kFloat32, request.record_size});
    if (columns_.label) AddField({kLabelField, DType::kInt32});
    if (!columns_.targets.empty()) AddField({kTargetsField, DType::kFloat32, facts_.target_size()});
    std::vector<float> numbers(columns_.features.size() + columns_.targets.size());
    row_bytes_ = sizeof(Head) + numbers.size() * sizeof(float);
    const auto add = [&](const CsvRow& row) {
      if (!Parse(file, row, numbers)) return;
      if (texts_) texts_->Add(TextsOf(file, row));
      const Head head = {row.line, columns_.label ? LabelOf(file, row, *columns_.label) : 0};
      rows_.Append({reinterpret_cast<const uint8_t*>(&head), sizeof head});
      rows_.Append({reinterpret_cast<const uint8_t*>(numbers.data()), row_bytes_ - sizeof head});
    };
    file.ForEachKeptRow(columns_, add);
    if (file.SettleDecimalMarks()) {
      rows_ = StoredBytes();
      if (texts_) texts_.emplace(request);
      file.ForEachKeptRow(columns_, add);
    }
    if (texts_) texts_->Tokenize();
    if (notes != nullptr) *notes = Notes(file);
  }

  int64_t size() const override { return static_cast<int64_t>(rows_.size() / row_bytes_); }
  void ReadRecord(int64_t index, std::optional<RandomStream> /*random*/,
                  const RecordBuffer& record) const override {
    const Head& head = Row(index);
    const auto* numbers = reinterpret_cast<const float*>(&head + 1);
    std::ranges::fill(record.Integers(kLabelField), static_cast<int32_t>(head.label));
    const std::span targets = record.Floats(kTargetsField);
    std::copy_n(numbers + columns_.features.size(), targets.size(), targets.begin());
    const std::span values = record.Floats(kValuesField);
    if (texts_) return texts_->Read(index, values);
    auto value = values.begin();
    for (int i = 0; value != values.end(); ++i) {
      const int categories = positional_ ? 0 : facts_.feature(i).category_size();
      if (categories == 0) *value++ = numbers[i];
      for (int place = 0; place < categories; ++place) {
        *value++ = numbers[i] == static_cast<float>(place) ? 1 : 0;
      }
    }
  }
  std::string Where(int64_t index) const override {
    return fmt::format("{}:{}", name_, int64_t{Row(index).line});
  }
  bool streams() const override { return rows_.on_disk(); }

 private:
  // Aligned as a float is, since rows lie end to end.
  struct [[gnu::packed, gnu::aligned(alignof(float))]] Head {
    int64_t line;
    int64_t label;
  };

  const Head& Row(int64_t index) const {
    return *reinterpret_cast<const Head*>(rows_.View(index * row_bytes_, row_bytes_).data());
  }

  std::vector<std::string> Notes(const TableFile& file) const {
    std::vector<std::string> notes = file.Notes();
    if (const int64_t full = texts_ ? texts_->CountFull() : 0; full > 0) {
      notes.push_back(fmt::format("{}: in {} of {}, the text fills all {} tokens, and is cut there",
                                  name_, full, Counted(size(), "row"), store_.shape(0)));
    }
    if (const int64_t empty = texts_ ? texts_->empty_rows() : 0; empty > 0) {
      notes.push_back(
          fmt::format("{}: in {} of {}, the text is empty", name_, empty, Counted(size(), "row")));
    }
    return notes;
  }

  // An empty cell is an empty text, and "N/A" a text like any other.
  std::vector<std::string> TextsOf(const TableFile& file, const CsvRow& row) const {
    std::vector<std::string> texts;
    for (const size_t column : columns_.texts) {
      const std::string& text = texts.emplace_back(TableFile::Text(row, column));
      if (!IsUtf8(text)) throw file.Holds(row.line, column, text, "");
    }
    return texts;
  }

  TableColumns NamedColumns(TableFile& file, const ReaderRequest& request) {
    if (facts_.feature_size() == 0 && !texts_) {
      throw BadInput("{}: neither the training data nor a checkpoint is there to tell its columns",
                     name_);
    }
    if (facts_.target_size() != store_.target_column_size()) {
      throw BadInput("{}: layer '{}' names {}, but training has {}", name_, request.layer.name(),
                     Counted(store_.target_column_size(), "target_column"), facts_.target_size());
    }
    if (!texts_ && FeatureWidth(facts_) != ElementCount(RecordShape(store_))) {
      throw BadInput(
          "{}: its columns make {}, with one for each category, but the shape of layer '{}' is {}. "
          "Leave `shape` out, or choose the columns.",
          name_, Counted(FeatureWidth(facts_), "value"), request.layer.name(),
          ToString(RecordShape(store_)));
    }
    TableColumns columns;
    for (const std::string& name : store_.text_column()) columns.texts.push_back(file.Find(name));
    for (const ColumnFactsProto& feature : facts_.feature()) {
      if (texts_) break;
      const size_t column = columns.features.emplace_back(file.Find(feature.name()));
      if (feature.category().empty()) continue;
      categories_.emplace(column, feature.category());
      for (const std::string& word : feature.category()) file.AddWord(column, word);
    }
    if (!request.labelled) return columns;
    for (const auto& target : facts_.target()) columns.targets.push_back(file.Find(target.name()));
    if (!store_.has_label_column()) return columns;
    columns.label = file.Find(store_.label_column());
    for (const std::string& word : facts_.class_name()) file.AddWord(*columns.label, word);
    return columns;
  }

  // Standardises in double precision, so that 1700000001 and 1700000003 stay apart as floats.
  float NumberOf(TableFile& file, const CsvRow& row, size_t column,
                 const ColumnFactsProto& facts) const {
    const double filling = store_.has_fill_value() ? store_.fill_value() : facts.mean();
    const double number =
        !positional_ && file.IsMissing(row, column) ? filling : file.Number(row, column);
    const auto scaled = static_cast<float>((number - facts.offset()) / facts.scale());
    if (std::isfinite(scaled)) return scaled;
    throw file.Holds(row.line, column, TableFile::Text(row, column),
                     "which is not a usable number. Write it as a plain number, such as -1.5 or "
                     "2e3.");
  }

  // False if the row is skipped. A category that training has not seen counts as missing.
  bool Parse(TableFile& file, const CsvRow& row, std::vector<float>& numbers) const {
    const ColumnFactsProto& as_it_is = ColumnFactsProto::default_instance();
    auto number = numbers.begin();
    for (int i = 0; i < std::ssize(columns_.features); ++i) {
      const size_t column = columns_.features[i];
      const ColumnFactsProto& facts = positional_ ? as_it_is : facts_.feature(i);
      if (facts.category().empty()) {
        *number++ = NumberOf(file, row, column, facts);
        continue;
      }
      const std::string& text = TableFile::Text(row, column);
      const Categories& categories = categories_.at(column);
      const std::optional<int32_t> place = categories.Find(text);
      *number++ = static_cast<float>(place.value_or(-1));
      if (place || file.IsMissing(row, column)) continue;
      if (store_.missing() == StoreProto::kRefuse || !IsUtf8(text)) {
        throw file.Holds(row.line, column, text,
                         categories.Unknown(text, "categories") +
                             " Correct it, or set `missing` to take it for a missing value.");
      }
      if (store_.missing() == StoreProto::kSkip) {
        file.CountSkipped(row);
        return false;
      }
      file.CountFilled();
    }
    for (int i = 0; i < std::ssize(columns_.targets); ++i) {
      *number++ = NumberOf(file, row, columns_.targets[i], facts_.target(i));
    }
    return true;
  }

  int32_t LabelOf(TableFile& file, const CsvRow& row, size_t column) const {
    const std::string& text = TableFile::Text(row, column);
    if (positional_) {
      if (const auto label = ToLabel(file.Number(row, column))) return *label;
      throw file.Holds(row.line, column, text,
                       "which is read as the label. Write the number of its class, or name the "
                       "labels' column as label_column. If the file has no labels, set has_label: "
                       "false. If the line is a header with numbers in it, remove it.");
    }
    std::optional<int32_t> label = classes_.Find(text);
    // Where the job names the classes, the file may number them.
    if (!label && (store_.class_name_size() > 0 || store_.has_class_file())) {
      label = ToLabel(ParseNumber(text).value_or(-1));
    }
    if (label && *label >= 0 && *label < facts_.class_name_size()) return *label;
    throw file.Holds(row.line, column, text, classes_.Unknown(text, "classes"));
  }

  std::string name_;
  const StoreProto store_;
  const DataFactsProto& facts_;
  bool positional_;
  Categories classes_;
  std::map<size_t, Categories> categories_;  // By column.
  TableColumns columns_;
  std::optional<TextColumn> texts_;
  size_t row_bytes_ = 0;
  StoredBytes rows_;
};

std::unique_ptr<Dataset> OpenTable(const ReaderRequest& request) {
  const bool is_statistic = !request.labelled && !request.predicting;  // A mean or std file.
  return std::make_unique<Table>(request, is_statistic || !IsTable(request.layer.store_conf()));
}

void CompleteLayer(const ReaderRequest& request, Schema& schema) {
  StoreProto& store = schema.store;
  if (!IsTable(store)) {
    // What is wrong with a file that has no values is left for the reader to say.
    const auto width = static_cast<int64_t>(FindHeader(request, {}, true).width);
    OfferShape(request, {std::max<int64_t>(1, width - (store.has_label() ? 1 : 0))}, store);
    return;
  }
  const bool known = store.facts().feature_size() > 0;
  if (!known && !request.predicting) InferSchema(request, schema);
  const bool has_texts = store.text_column_size() > 0;
  if (!has_texts) OfferShape(request, {std::max<int64_t>(1, FeatureWidth(store.facts()))}, store);
  store.set_has_label(store.has_label_column());
  if (!known && !has_texts) return;
  // The driver tokenises, so that the workers find the tokens in the cache.
  ReaderRequest whole = request;
  whole.record_size = ElementCount(RecordShape(store));
  const Table checked(whole, false, &schema.notes);
}

const ReaderTraits kTraits = {
    .endings = {".csv", ".tsv", ".jsonl", ".ndjson", ".json"},
    .takes_columns = true,
    .quick = true,
    .label_advice = "Name their column as label_column, or put them first and set has_label: true.",
    .infer = CompleteLayer,
    .value_names = FeatureNames};
const Registration<Reader> kTable({"textfile"}, {OpenTable, kTraits});

}  // namespace
}  // namespace lionet
