// Schema inference on a training table: the use of each column, and then its facts.
#pragma once

#include <vector>

#include "data/table/column_schema.h"
#include "data/table/table_file.h"

namespace lionet {

class TableSchema {
 public:
  // Adds the features, the targets and any classes that it lacks to the layer's facts, with the
  // means and deviations of all rows. Both arguments must outlive it.
  TableSchema(const ReaderRequest& request, Schema& schema);

  // Whether the facts have any mean or deviation.
  bool has_numbers() const;
  // Takes those from the rows on these lines instead.
  void Measure(std::vector<int64_t> lines);

 private:
  void ChooseColumns();
  void ScanRows();
  void ChooseTime();
  void WriteFacts();
  std::string Summary() const;

  const ReaderRequest& request_;
  Schema& schema_;
  StoreProto& store_;
  TableFile file_;
  TableColumns columns_;
  std::vector<size_t> unnamed_;  // Passed over only because they have no name.
  std::vector<ColumnSchema> features_;
  std::vector<ColumnSchema> targets_;
  std::vector<ColumnSchema> labels_;  // At most one.
  int64_t rows_ = 0;
  bool has_shape_;  // Whether the job gives it.
};

}  // namespace lionet
