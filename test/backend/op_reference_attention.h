// Attention and its gradient as plain float64 loops, one query at a time.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "backend/op_reference_estimate.h"
#include "lionet/random.h"
#include "runtime/op_cases/cases.h"

namespace lionet {

class AttentionReference {
 public:
  // `qkv` is the position of that input.
  AttentionReference(const op::Attention& attention, const std::vector<HostTensor>& inputs,
                     size_t qkv, double product_error)
      : attention_(attention),
        in_(inputs),
        qkv_(qkv),
        shape_(inputs[qkv].type.shape),
        product_error_(product_error) {}

  // y and log_sum.
  std::vector<std::vector<Estimate>> Forward() const {
    std::vector<std::vector<Estimate>> outputs(2);
    outputs[0].resize(ElementCount(shape_) / 3);
    for (int64_t row = 0; row < rows(); ++row) {
      const Query query = QueryOf(row);
      std::vector<Estimate> p = Scores(query);
      const Estimate peak = {std::ranges::max(p, {}, &Estimate::value).value};
      Total total;
      for (Estimate& entry : p) total.Add(entry = Exp(entry - peak));
      outputs[1].push_back(Log(total.Get()) + peak);
      for (int64_t j = 0; j < query.keys; ++j) p[j] = p[j] / total.Get() * Keep(query, j);
      for (int64_t d = 0; d < shape_[4]; ++d) {
        Total y;
        for (int64_t j = 0; j < query.keys; ++j) y.Add(Times(p[j], qkv_, Part(query, j, kV) + d));
        outputs[0][Result(query) + d] = y.Get();
      }
    }
    return outputs;
  }

  std::vector<Estimate> Backward() const {
    std::vector<Total> totals(ElementCount(shape_));
    for (int64_t row = 0; row < rows(); ++row) {
      const Query query = QueryOf(row);
      const std::vector<Estimate> scores = Scores(query);
      const int64_t dy = Result(query);
      const int64_t q = Part(query, query.step, kQ);
      const Estimate delta = Dot(0, dy, 1, dy);
      for (int64_t j = 0; j < query.keys; ++j) {
        const int64_t k = Part(query, j, kK);
        const int64_t v = Part(query, j, kV);
        const Estimate p = Flushable(Exp(scores[j] - Rounded(in_[2].values[row], 0)));
        const Estimate kept = p * Keep(query, j);
        const Estimate ds = Flushable(Estimate{attention_.scale} * p *
                                      (Keep(query, j) * Dot(0, dy, qkv_, v) - delta));
        for (int64_t d = 0; d < shape_[4]; ++d) {
          totals[q + d].Add(Times(ds, qkv_, k + d));
          totals[k + d].Add(Times(ds, qkv_, q + d));
          totals[v + d].Add(Times(kept, 0, dy + d));
        }
      }
    }
    std::vector<Estimate> dqkv(totals.size());
    std::ranges::transform(totals, dqkv.begin(), &Total::Get);
    return dqkv;
  }

 private:
  enum Which { kQ, kK, kV };

  struct Query {
    int64_t sequence;
    int64_t head;
    int64_t step;
    int64_t keys;  // That it sees.
  };

  // A device may flush a subnormal number to zero, also one that a later factor would enlarge.
  static Estimate Flushable(Estimate x) {
    return {x.value, x.error + std::numeric_limits<float>::min()};
  }

  // Of log_sum.
  int64_t rows() const { return shape_[1] * shape_[3] * shape_[0]; }

  Query QueryOf(int64_t row) const {
    Query query = {row / shape_[0] / shape_[3], row / shape_[0] % shape_[3], row % shape_[0], 1};
    const auto sees = [&](int64_t j) {
      return j < shape_[0] && (!attention_.causal || j <= query.step) &&
             (!attention_.masked || static_cast<double>(j) < in_[qkv_ + 1].values[query.sequence]);
    };
    while (sees(query.keys)) ++query.keys;
    return query;
  }

  int64_t Part(const Query& query, int64_t step, Which which) const {
    return (((step * shape_[1] + query.sequence) * 3 + which) * shape_[3] + query.head) * shape_[4];
  }
  int64_t Result(const Query& query) const {
    return ((query.step * shape_[1] + query.sequence) * shape_[3] + query.head) * shape_[4];
  }

  Estimate Times(Estimate factor, size_t input, int64_t i) const {
    const double x = in_[input].values[i];
    return Rounded(factor.value * x, factor.error * std::abs(x), product_error_);
  }
  Estimate Dot(size_t a, int64_t i, size_t b, int64_t j) const {
    Total total;
    for (int64_t d = 0; d < shape_[4]; ++d) total.Add(Times({in_[a].values[i + d]}, b, j + d));
    return total.Get();
  }

  std::vector<Estimate> Scores(const Query& query) const {
    std::vector<Estimate> scores(query.keys);
    for (int64_t j = 0; j < query.keys; ++j) {
      scores[j] = Estimate{attention_.scale} *
                  Dot(qkv_, Part(query, query.step, kQ), qkv_, Part(query, j, kK));
    }
    return scores;
  }

  Estimate Keep(const Query& query, int64_t key) const {
    if (attention_.dropout == 0) return {1};
    std::array<uint32_t, 3> counter = {};
    std::ranges::transform(in_.back().values, counter.begin(),
                           [](double word) { return static_cast<int32_t>(word); });
    const auto bits =
        Threefry((uint64_t{counter[1]} << 32 | counter[0]) ^ attention_.stream,
                 static_cast<uint32_t>((query.head * shape_[0] + query.step) * shape_[0] + key),
                 static_cast<uint32_t>(counter[2] + query.sequence));
    if (UnitInterval(bits[0]) < attention_.dropout) return {};
    return Estimate{1} / (Estimate{1} - Estimate{attention_.dropout});
  }

  op::Attention attention_;
  const std::vector<HostTensor>& in_;
  size_t qkv_;
  Shape shape_;  // Of qkv.
  double product_error_;
};

}  // namespace lionet
