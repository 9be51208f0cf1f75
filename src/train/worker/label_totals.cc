#include "train/worker/label_totals.h"

#include <numeric>

#include "data/parallel.h"

namespace lionet {
namespace {

struct Sums {
  double weights = 0;
  std::vector<double> by_class;
};

Sums AddUp(const LabelSource& source, Range positions) {
  Sums sums{0, std::vector<double>(source.labels == nullptr ? 0 : source.classes)};
  RecordBuffer record;
  if (source.weights != nullptr) record.Want(*source.weights);
  if (source.labels != nullptr) record.Want(*source.labels);
  const std::span<const float> weights = record.Floats(kWeightField);
  const std::span<const int32_t> labels = record.Integers(kLabelField);
  for (int64_t position = positions.first; position < positions.end; ++position) {
    source.read(position, record);
    for (const float weight : weights) sums.weights += weight;
    for (size_t i = 0; i < labels.size(); ++i) {
      if (labels[i] == kIgnoredLabel) continue;
      sums.by_class[labels[i]] += weights.empty() ? 1 : weights[weights.size() == 1 ? 0 : i];
    }
  }
  return sums;
}

// Where nothing counts, the loss is 0 under any factor.
float ScaleToMeanOfOne(const RecordField* field, Range positions, double sum) {
  if (field == nullptr || sum <= 0) return 1;
  return static_cast<float>(static_cast<double>(positions.size() * field->size) / sum);
}

}  // namespace

LabelTotals AddUpLabels(const LabelSource& source, Range positions) {
  constexpr int64_t kParts = 32;  // Whatever the threads, as it sets the order of the sums.
  std::vector<Sums> parts(kParts);
  ForEachInParallel(kParts, source.threads, [&](int64_t part) {
    const Range run = Part(positions.size(), kParts, part);
    parts[part] = AddUp(source, {positions.first + run.first, positions.first + run.end});
  });
  Sums& all = parts[0];
  for (const Sums& part : std::span(parts).subspan(1)) {
    all.weights += part.weights;
    for (size_t c = 0; c < all.by_class.size(); ++c) all.by_class[c] += part.by_class[c];
  }
  const double counted = std::accumulate(all.by_class.begin(), all.by_class.end(), 0.0);
  LabelTotals totals{ScaleToMeanOfOne(source.weights, positions, all.weights),
                     ScaleToMeanOfOne(source.labels, positions, counted),
                     {}};
  for (const double sum : all.by_class)
    totals.class_shares.push_back(counted > 0 ? static_cast<float>(sum / counted) : 0);
  return totals;
}

}  // namespace lionet
