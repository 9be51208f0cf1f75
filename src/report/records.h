// The records that were evaluated, in the forms in which a person can look at them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "job/job.h"
#include "lionet/reader.h"
#include "metrics/scorecard.h"
#include "report/picture.h"

namespace lionet::report {

class Records {
 public:
  // Those of the test phase's first input. Null if it reads no file.
  static std::unique_ptr<Records> Open(const Job& job);
  Records(const Job& job, const LayerProto& layer);

  const LayerProto& layer() const { return layer_; }
  const StoreProto& store() const { return layer_.store_conf(); }
  const Dataset& dataset() const { return *dataset_; }

  // As the reader gives them, before the input's mean and deviation.
  std::vector<float> Values(int64_t record) const;

  bool are_images() const { return !image_shape_.empty(); }
  Picture Image(int64_t record) const;
  // The class of each pixel, or kIgnoredLabel.
  std::vector<int32_t> Mask(int64_t record) const;

  // Whether they are windows of a series, and these results are of their forecasts.
  bool Forecasts(const Results& results) const;
  // One target column's values in a window, oldest first, in the file's units.
  std::vector<double> Past(int64_t record, int column) const;

  // Of a text input: each record's text or, where there is no vocabulary, its token ids.
  std::vector<std::string> Texts(std::span<const int64_t> records) const;

  // Each record's row of its table or, where it has none, its first values.
  std::vector<Cells> Rows(std::span<const int64_t> records) const;

 private:
  // The ids of each document in a record.
  std::vector<std::vector<int32_t>> Documents(int64_t record) const;

  const Job& job_;
  const LayerProto& layer_;
  std::unique_ptr<Dataset> dataset_;
  Shape image_shape_;  // Channels, height and width; empty unless the records are images.
};

}  // namespace lionet::report
