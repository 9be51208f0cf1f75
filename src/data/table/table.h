// A CSV file as a table. Where the job names columns, schema inference on the training file finds
// the classes, categories and statistics, by which every file is then read. Otherwise the columns
// are positional, as in SINGA: a label, and then numbers.
// JSON Lines are read alike, and a `text_column` gives token ids in place of features.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/input_settings.h"
#include "data/schema.h"
#include "data/stored_bytes.h"
#include "data/table/categories.h"
#include "data/table/table_file.h"
#include "data/text/text_column.h"

namespace lionet {

// It parses the file once. A stored row is a Head; the values of each feature, but of a category
// only its place or -1; the targets; and any weight.
class Table final : public Dataset {
 public:
  // What a row holds beside its numbers, if the job names any such column.
  struct Keys {
    uint64_t group = 0;
    uint64_t series = 0;
    double time = 0;
    // In a series, where a row with missing values keeps its place: whether a feature is. Such a
    // number is NaN.
    bool has_gap = false;
  };

  // `notes` gets what was skipped and filled in.
  Table(const ReaderRequest& request, bool positional, std::vector<std::string>* notes = nullptr);

  int64_t size() const override { return static_cast<int64_t>(rows_.size() / row_bytes_); }
  void ReadRecord(int64_t index, std::optional<RandomStream> random,
                  const RecordBuffer& record) const override;
  std::string Where(int64_t index) const override;
  bool streams() const override { return rows_.on_disk(); }
  SplitKey SplitKeyOf(int64_t index) const override;
  std::vector<Cells> ReadCells(std::span<const int64_t> indices) const override;

  int64_t Line(int64_t index) const { return Row(index).line; }
  bool has_times() const { return columns_.time.has_value(); }
  Keys KeysOf(int64_t index) const { return keys_.empty() ? Keys() : keys_[index]; }
  // The cells of `image_column` and `mask_column`, by row.
  const std::vector<std::string>& images() const { return images_; }
  const std::vector<std::string>& masks() const { return masks_; }

 private:
  // Aligned as a float is, since rows lie end to end.
  struct [[gnu::packed, gnu::aligned(alignof(float))]] Head {
    int64_t line;
    int64_t label;
  };

  const Head& Row(int64_t index) const;
  std::vector<std::string> WantedColumns() const;
  TableColumns NamedColumns(TableFile& file, const ReaderRequest& request);
  void ChooseFeatures(TableFile& file, TableColumns& columns);
  void AddFields(int64_t record_size);
  void AddRow(TableFile& file, const CsvRow& row, std::vector<float>& numbers);
  std::vector<std::string> Notes(const TableFile& file) const;

  // False if the row is skipped.
  bool ParseFeatures(TableFile& file, const CsvRow& row, std::span<float> numbers, Keys& keys);
  void ParseAnswers(TableFile& file, const CsvRow& row, std::span<float> numbers) const;
  float NumberOf(TableFile& file, const CsvRow& row, size_t column,
                 const ColumnFactsProto& facts) const;
  int32_t LabelOf(TableFile& file, const CsvRow& row, const std::string& text) const;
  std::vector<std::string> TextsOf(const TableFile& file, const CsvRow& row) const;

  std::filesystem::path path_;
  const LayerProto layer_;
  const StoreProto& store_;
  const DataFactsProto& facts_;
  bool positional_;
  Categories classes_;
  std::map<size_t, Categories> categories_;  // By column.
  TableColumns columns_;
  std::vector<int> widths_;  // The stored numbers of each feature.
  size_t feature_numbers_ = 0;
  size_t target_numbers_ = 0;
  size_t row_bytes_ = 0;

  StoredBytes rows_;
  std::optional<TextColumn> texts_;
  std::vector<Keys> keys_;
  std::vector<std::string> images_;
  std::vector<std::string> masks_;
  int64_t unseen_ = 0;  // Categories that training did not have, where that is no fault.
};

}  // namespace lionet
