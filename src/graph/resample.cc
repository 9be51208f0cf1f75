#include "graph/resample.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace lionet {
namespace {

using Row = ResampleRow;

// The matrix is built on the host, at about 150 bytes a row.
constexpr int64_t kLongestAxis = 1 << 20;

// At the position numerator / denominator, which is not past the last input.
Row Interpolated(int64_t numerator, int64_t denominator) {
  const int64_t left = numerator / denominator;
  const double share =
      static_cast<double>(numerator % denominator) / static_cast<double>(denominator);
  if (share == 0) return {{left, 1.0F}};
  return {{left, static_cast<float>(1 - share)}, {left + 1, static_cast<float>(share)}};
}

Row RowOf(int64_t i, int64_t from, int64_t to, ResizeMode mode) {
  switch (mode) {
    case ResizeMode::kNearest: {
      // PyTorch rounds the ratio to a float, which decides some positions that are whole numbers.
      const float ratio = static_cast<float>(from) / static_cast<float>(to);
      const float position = static_cast<float>(i) * ratio;
      return {{std::min(static_cast<int64_t>(position), from - 1), 1.0F}};
    }
    case ResizeMode::kLinear:
      return Interpolated(std::clamp<int64_t>((2 * i + 1) * from - to, 0, (from - 1) * 2 * to),
                          2 * to);
    case ResizeMode::kLinearCorners:
      return Interpolated(i * (from - 1), std::max<int64_t>(1, to - 1));
    case ResizeMode::kArea:
      break;
  }
  const int64_t begin = i * from / to;
  const int64_t end = CeilDiv((i + 1) * from, to);
  Row row;
  for (int64_t j = begin; j < end; ++j) row[j] = 1 / static_cast<float>(end - begin);
  return row;
}

}  // namespace

Value Resample(const std::vector<Row>& rows, Value x) {
  std::vector<float> first;
  int64_t taps = 1;
  for (const Row& row : rows) {
    first.push_back(row.empty() ? 0 : static_cast<float>(row.begin()->first));
    if (!row.empty()) taps = std::max(taps, row.rbegin()->first - row.begin()->first + 1);
  }
  const int64_t size = std::ssize(rows);
  std::vector<float> weights(size * taps);
  for (int64_t i = 0; i < size; ++i) {
    for (const auto& [j, weight] : rows[i]) weights[i * taps + j - rows[i].begin()->first] = weight;
  }
  Graph& graph = x.graph();
  const Value starts = graph.AddNode({node::Constant{first}, {}, {}, {}}, {{size}, DType::kInt32});
  return graph.AddOp(op::Resample{},
                     {x, starts, Constant(graph, {size, taps}, std::move(weights))})[0];
}

Value ResizeMiddleAxis(Value x, int64_t size, ResizeMode mode) {
  if (size < 1 || std::max(size, x.size(1)) > kLongestAxis) {
    throw BadInput("cannot resize an axis of {} to {}: both must be from 1 to 1,048,576", x.size(1),
                   size);
  }
  std::vector<Row> rows(size);
  for (int64_t i = 0; i < size; ++i) rows[i] = RowOf(i, x.size(1), size, mode);
  return Resample(rows, x);
}

Value ResampleBack(Value dy, const std::vector<float>& starts, const std::vector<float>& band,
                   int64_t count) {
  const int64_t taps = std::ssize(band) / std::ssize(starts);
  std::vector<Row> columns(count);
  for (int64_t i = 0; i < std::ssize(starts); ++i) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const float weight = band[i * taps + tap];
      if (weight != 0) columns[static_cast<int64_t>(starts[i]) + tap][i] = weight;
    }
  }
  return Resample(columns, dy);
}

}  // namespace lionet
