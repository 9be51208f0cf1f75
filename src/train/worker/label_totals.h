// Sums over the labels and weights of a whole batch, for the feeds of net/batch_feeds.h. Each
// worker adds up all of them itself, in one order, so none waits for another and all agree.
#pragma once

#include <functional>
#include <vector>

#include "base/range.h"
#include "lionet/reader.h"

namespace lionet {

struct LabelTotals {
  float weight_scale = 1;
  float label_scale = 1;
  std::vector<float> class_shares;
};

struct LabelSource {
  const RecordField* weights = nullptr;  // Null if all count alike.
  const RecordField* labels = nullptr;   // Null if only `weight_scale` is needed.
  int64_t classes = 0;                   // All labels are below this.
  int threads = 1;
  std::function<void(int64_t position, const RecordBuffer&)> read;
};

LabelTotals AddUpLabels(const LabelSource& source, Range positions);

}  // namespace lionet
