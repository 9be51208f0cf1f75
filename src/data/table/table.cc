#include "data/table/table.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/file_kind.h"
#include "data/text/text_stream.h"
#include "data/values.h"
#include "job/columns.h"
#include "job/phases.h"

namespace lionet {
namespace {

uint64_t Hash(const std::string& text) { return XXH3_64bits(text.data(), text.size()); }

}  // namespace

Table::Table(const ReaderRequest& request, bool positional, std::vector<std::string>* notes)
    : path_(request.path),
      layer_(request.layer),
      store_(layer_.store_conf()),
      facts_(store_.facts()),
      positional_(positional),
      classes_(facts_.class_name()) {
  if (!positional && store_.text_column_size() > 0) texts_.emplace(request);
  const std::vector<std::string> wanted = WantedColumns();
  TableFile file(request, wanted, positional);
  columns_ = positional ? file.PositionalColumns(wanted) : NamedColumns(file, request);
  AddFields(request.record_size);
  std::vector<float> numbers(feature_numbers_ + target_numbers_ + (columns_.weight ? 1 : 0));
  row_bytes_ = sizeof(Head) + numbers.size() * sizeof(float);
  const auto add = [&](const CsvRow& row) { AddRow(file, row, numbers); };
  file.ForEachKeptRow(columns_, add);
  if (file.SettleDecimalMarks()) {
    rows_ = StoredBytes();
    if (texts_) texts_.emplace(request);
    keys_.clear();
    images_.clear();
    masks_.clear();
    unseen_ = 0;
    file.ForEachKeptRow(columns_, add);
  }
  if (texts_) texts_->Tokenize();
  if (notes != nullptr) std::ranges::copy(Notes(file), std::back_inserter(*notes));
}

std::vector<std::string> Table::WantedColumns() const {
  if (texts_) return {store_.text_column().begin(), store_.text_column().end()};
  std::vector<std::string> wanted;
  for (const ColumnFactsProto& feature : facts_.feature()) wanted.push_back(feature.name());
  return wanted;
}

TableColumns Table::NamedColumns(TableFile& file, const ReaderRequest& request) {
  const std::string name = path_.string();
  if (facts_.feature_size() == 0 && !texts_) {
    throw BadInput("{}: neither the training data nor a checkpoint is there to tell its columns",
                   name);
  }
  if (!store_.multi_label() && facts_.target_size() != TargetSize(store_)) {
    throw BadInput("{}: layer '{}' names {}, but training has {}", name, layer_.name(),
                   Counted(TargetSize(store_), store_.has_window() ? "target" : "target_column"),
                   facts_.target_size());
  }
  TableColumns columns = file.KeyColumns(request.labelled);
  for (const std::string& text : store_.text_column()) columns.texts.push_back(file.Find(text));
  if (!texts_ && !columns.image) ChooseFeatures(file, columns);
  if (store_.has_window() && facts_.has_time()) columns.time = file.Find(facts_.time().name());
  if (!request.labelled) return columns;
  // A series' targets are the first of its features.
  for (int i = 0; i < store_.target_column_size(); ++i) {
    columns.targets.push_back(store_.has_window() ? columns.features.at(i)
                                                  : file.Find(facts_.target(i).name()));
  }
  if (!store_.has_label_column()) return columns;
  columns.label = file.Find(store_.label_column());
  for (const std::string& word : facts_.class_name()) file.AddWord(*columns.label, word);
  return columns;
}

void Table::ChooseFeatures(TableFile& file, TableColumns& columns) {
  const int64_t rows = store_.has_window() ? store_.window() : 1;
  if (ValueCount(facts_) * rows != ElementCount(RecordShape(store_))) {
    throw BadInput(
        "{}: its columns make {}, with one for each category, but the shape of layer '{}' is {}. "
        "Leave `shape` out, or choose the columns.",
        path_.string(), Counted(ValueCount(facts_) * rows, "value"), layer_.name(),
        ToString(RecordShape(store_)));
  }
  for (const ColumnFactsProto& feature : facts_.feature()) {
    const size_t column = columns.features.emplace_back(file.Find(feature.name()));
    widths_.push_back(IsDate(feature) ? ValueCount(feature) : 1);
    if (feature.category().empty()) continue;
    categories_.emplace(column, feature.category());
    for (const std::string& word : feature.category()) file.AddWord(column, word);
  }
}

void Table::AddFields(int64_t record_size) {
  widths_.resize(columns_.features.size(), 1);
  for (const int width : widths_) feature_numbers_ += width;
  const bool has_lists = !positional_ && columns_.label && store_.multi_label();
  target_numbers_ = has_lists ? facts_.class_name_size() : columns_.targets.size();
  if (!columns_.image) AddField({kValuesField, DType::kFloat32, record_size});
  if (columns_.label && !has_lists) AddField({kLabelField, DType::kInt32});
  if (target_numbers_ > 0) {
    AddField({kTargetsField, DType::kFloat32, static_cast<int64_t>(target_numbers_)});
  }
  if (columns_.weight) AddField({kWeightField, DType::kFloat32});
}

void Table::AddRow(TableFile& file, const CsvRow& row, std::vector<float>& numbers) {
  Keys keys;
  if (!ParseFeatures(file, row, numbers, keys)) return;
  ParseAnswers(file, row, std::span(numbers).subspan(feature_numbers_));
  if (texts_) texts_->Add(TextsOf(file, row));
  const bool has_label = FindField(kLabelField) != nullptr;
  const Head head = {row.line,
                     has_label ? LabelOf(file, row, TableFile::Text(row, *columns_.label)) : 0};
  rows_.Append({reinterpret_cast<const uint8_t*>(&head), sizeof head});
  rows_.Append({reinterpret_cast<const uint8_t*>(numbers.data()), row_bytes_ - sizeof head});
  if (columns_.image) images_.push_back(TableFile::Text(row, *columns_.image));
  if (columns_.mask) masks_.push_back(TableFile::Text(row, *columns_.mask));
  if (!columns_.group && !columns_.time && !store_.has_window()) return;
  if (columns_.series) keys.series = Hash(Decomposed(TableFile::Text(row, *columns_.series)));
  keys.group = keys.series;
  // To take two spellings for one group costs nothing, and the reverse would leak.
  if (columns_.group) {
    keys.group = Hash(Lowered(PlainSpelling(Decomposed(TableFile::Text(row, *columns_.group)))));
  }
  if (columns_.time) keys.time = file.Time(row, *columns_.time);
  keys_.push_back(keys);
}

// Standardises in double precision, so that 1700000001 and 1700000003 stay apart as floats.
float Table::NumberOf(TableFile& file, const CsvRow& row, size_t column,
                      const ColumnFactsProto& facts) const {
  const bool missing = !positional_ && file.IsMissing(row, column);
  if (missing && store_.has_window()) return NAN;
  const double filling = store_.has_fill_value() ? store_.fill_value() : facts.mean();
  const double number = missing ? filling : file.Number(row, column);
  const auto scaled = static_cast<float>((number - facts.offset()) / facts.scale());
  if (std::isfinite(scaled)) return scaled;
  throw file.Holds(row.line, column, TableFile::Text(row, column),
                   "which is not a usable number. Write it as a plain number, such as -1.5 or "
                   "2e3.");
}

// A category that training has not seen counts as missing. Among the many of an embedding, or as
// the name of a new series, it is to be expected.
bool Table::ParseFeatures(TableFile& file, const CsvRow& row, std::span<float> numbers,
                          Keys& keys) {
  const ColumnFactsProto& as_it_is = ColumnFactsProto::default_instance();
  for (int i = 0; i < std::ssize(columns_.features); numbers = numbers.subspan(widths_[i++])) {
    const size_t column = columns_.features[i];
    const ColumnFactsProto& facts = positional_ ? as_it_is : facts_.feature(i);
    const bool missing = !positional_ && file.IsMissing(row, column);
    keys.has_gap |= missing;
    if (IsDate(facts)) {
      std::ranges::fill(numbers.first(widths_[i]), 0.0F);
      if (!missing) WriteDateParts(file.DateOf(row, column), facts, numbers);
      continue;
    }
    if (facts.category().empty()) {
      numbers[0] = NumberOf(file, row, column, facts);
      continue;
    }
    const std::string& text = TableFile::Text(row, column);
    const Categories& categories = categories_.at(column);
    const std::optional<int32_t> place = categories.Find(text);
    numbers[0] = static_cast<float>(place.value_or(-1));
    if (place || missing) continue;
    if (IsUtf8(text) && (IsEmbedded(facts) || column == columns_.series)) {
      ++unseen_;
    } else if (store_.missing() == StoreProto::kRefuse || !IsUtf8(text)) {
      throw file.Holds(row.line, column, text,
                       categories.Unknown(text, "categories") +
                           " Correct it, or set `missing` to take it for a missing value.");
    } else if (store_.missing() == StoreProto::kSkip && !store_.has_window()) {
      file.CountSkipped(row);
      return false;
    } else {
      keys.has_gap = true;
      file.CountFilled();
    }
  }
  return true;
}

void Table::ParseAnswers(TableFile& file, const CsvRow& row, std::span<float> numbers) const {
  const int steps = store_.has_window() ? store_.horizon() : 1;
  for (int i = 0; i < std::ssize(columns_.targets); ++i) {
    numbers[i] = NumberOf(file, row, columns_.targets[i], facts_.target(i * steps));
  }
  if (columns_.label && FindField(kLabelField) == nullptr) {
    std::ranges::fill(numbers.first(target_numbers_), 0.0F);
    const std::string& separators =
        store_.has_label_separator() ? store_.label_separator() : facts_.label_separator();
    for (const std::string& name : SplitLabels(TableFile::Text(row, *columns_.label), separators)) {
      if (const int32_t label = LabelOf(file, row, name); label >= 0) numbers[label] = 1;
    }
  }
  if (!columns_.weight) return;
  numbers.back() = static_cast<float>(file.Number(row, *columns_.weight));
  if (numbers.back() >= 0) return;
  throw file.Holds(row.line, *columns_.weight, TableFile::Text(row, *columns_.weight),
                   "but a weight is a number from 0 up.");
}

int32_t Table::LabelOf(TableFile& file, const CsvRow& row, const std::string& text) const {
  const size_t column = *columns_.label;
  if (positional_) {
    if (const auto label = ToLabel(file.Number(row, column))) return *label;
    throw file.Holds(row.line, column, text,
                     "which is read as the label. Write the number of its class, or name the "
                     "labels' column as label_column. If the file has no labels, set has_label: "
                     "false. If the line is a header with numbers in it, remove it.");
  }
  if (file.IsIgnoredLabel(text)) return kIgnoredLabel;
  std::optional<int32_t> label = classes_.Find(text);
  // Where the job names the classes, the file may number them.
  if (!label && (store_.class_name_size() > 0 || store_.has_class_file())) {
    label = ToLabel(ParseNumber(text).value_or(-1));
  }
  if (label && *label >= 0 && *label < facts_.class_name_size()) return *label;
  throw file.Holds(row.line, column, text, classes_.Unknown(text, "classes"));
}

// An empty cell is an empty text, and "N/A" a text like any other.
std::vector<std::string> Table::TextsOf(const TableFile& file, const CsvRow& row) const {
  std::vector<std::string> texts;
  for (const size_t column : columns_.texts) {
    const std::string& text = texts.emplace_back(TableFile::Text(row, column));
    if (!IsUtf8(text)) throw file.Holds(row.line, column, text, "");
  }
  return texts;
}

std::vector<std::string> Table::Notes(const TableFile& file) const {
  const std::string name = path_.string();
  std::vector<std::string> notes = file.Notes();
  if (const int64_t full = texts_ ? texts_->CountFull() : 0; full > 0) {
    notes.push_back(fmt::format("{}: in {} of {}, the text fills all {} tokens, and is cut there",
                                name, full, Counted(size(), "row"), store_.shape(0)));
  }
  if (const int64_t empty = texts_ ? texts_->empty_rows() : 0; empty > 0) {
    notes.push_back(
        fmt::format("{}: in {} of {}, the text is empty", name, empty, Counted(size(), "row")));
  }
  if (unseen_ > 0) {
    notes.push_back(fmt::format("{}: took {} for no category, as training had none of that name",
                                name, Counted(unseen_, "value")));
  }
  return notes;
}

const Table::Head& Table::Row(int64_t index) const {
  return *reinterpret_cast<const Head*>(rows_.View(index * row_bytes_, row_bytes_).data());
}

void Table::ReadRecord(int64_t index, std::optional<RandomStream> /*random*/,
                       const RecordBuffer& record) const {
  const Head& head = Row(index);
  const auto* numbers = reinterpret_cast<const float*>(&head + 1);
  if (FindField(kLabelField) != nullptr) {
    std::ranges::fill(record.Integers(kLabelField), static_cast<int32_t>(head.label));
  }
  const std::span targets = record.Floats(kTargetsField);
  std::copy_n(numbers + feature_numbers_, targets.size(), targets.begin());
  for (float& weight : record.Floats(kWeightField)) {
    weight = numbers[feature_numbers_ + target_numbers_];
  }
  const std::span values = record.Floats(kValuesField);
  if (values.empty() || columns_.image) return;
  if (texts_) return texts_->Read(index, values);
  auto value = values.begin();
  for (int i = 0; i < std::ssize(widths_); numbers += widths_[i++]) {
    const int categories = positional_ ? 0 : facts_.feature(i).category_size();
    if (categories == 0) {
      value = std::copy_n(numbers, widths_[i], value);
    } else if (IsEmbedded(facts_.feature(i))) {
      *value++ = *numbers + 1;
    } else {
      for (int place = 0; place < categories; ++place) {
        *value++ = *numbers == static_cast<float>(place) ? 1 : 0;
      }
    }
  }
}

std::string Table::Where(int64_t index) const {
  return fmt::format("{}:{}", path_.string(), Line(index));
}

SplitKey Table::SplitKeyOf(int64_t index) const {
  SplitKey key = Dataset::SplitKeyOf(index);
  if (columns_.group) key.group = keys_[index].group;
  if (columns_.time) key.first = key.last = keys_[index].time;
  return key;
}

std::vector<Cells> Table::ReadCells(std::span<const int64_t> indices) const {
  std::map<int64_t, Cells> by_line;
  for (const int64_t index : indices) by_line[Line(index)];
  const ReaderRequest request = {layer_, path_, ElementCount(RecordShape(store_)),
                                 columns_.label.has_value(), nullptr};
  TableFile file(request, WantedColumns(), positional_);
  if (positional_) file.PositionalColumns(WantedColumns());
  file.ForEachRow([&](const CsvRow& row) {
    const auto cells = by_line.find(row.line);
    for (size_t column = 0; cells != by_line.end() && column < row.fields.size(); ++column) {
      cells->second.emplace_back(
          column < file.names().size() ? file.names()[column] : std::to_string(column + 1),
          row.fields[column]);
    }
  });
  std::vector<Cells> rows;
  for (const int64_t index : indices) rows.push_back(by_line[Line(index)]);
  return rows;
}

}  // namespace lionet
