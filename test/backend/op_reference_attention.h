// Attention and its gradient as plain float64 loops, one query at a time. It finds its own way in
// the tensors, and so checks the AttentionLayout that all back ends share.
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
  // The attention's own inputs begin at `first`.
  AttentionReference(const op::Attention& attention, const std::vector<HostTensor>& inputs,
                     size_t first, double product_error)
      : attention_(attention),
        in_(inputs),
        first_(first),
        packed_(attention.packed_key_heads > 0),
        sequences_(shape(kQ)[attention.time_major ? 1 : 0]),
        queries_(shape(kQ)[attention.time_major ? 0 : 1]),
        keys_(shape(kK)[attention.time_major ? 0 : 1]),
        key_heads_(packed_ ? attention.packed_key_heads : shape(kK)[2]),
        heads_(shape(kQ)[2] - (packed_ ? 2 * key_heads_ : 0)),
        depth_(shape(kQ)[3]),
        product_error_(product_error) {}

  // y and log_sum.
  std::vector<std::vector<Estimate>> Forward() const {
    std::vector<std::vector<Estimate>> outputs = {std::vector<Estimate>(rows() * depth_),
                                                  std::vector<Estimate>(rows())};
    for (int64_t row = 0; row < rows(); ++row) {
      const Query query = QueryOf(row);
      if (query.keys.empty()) continue;
      std::vector<Estimate> p;
      p.reserve(query.keys.size());
      for (const int64_t j : query.keys) p.push_back(Score(query, j));
      const Estimate peak = {std::ranges::max(p, {}, &Estimate::value).value};
      Total total;
      for (Estimate& entry : p) total.Add(entry = Exp(entry - peak));
      outputs[1][row] = Log(total.Get()) + peak;
      std::vector<Total> y(depth_);
      for (size_t seen = 0; seen < p.size(); ++seen) {
        const int64_t j = query.keys[seen];
        const Estimate weight = p[seen] / total.Get() * Keep(query, j);
        const int64_t v = Part(query, j, kV);
        for (int64_t d = 0; d < depth_; ++d) y[d].Add(Times(weight, input(kV), v + d));
      }
      std::ranges::transform(y, outputs[0].begin() + Result(query), &Total::Get);
    }
    return outputs;
  }

  std::vector<std::vector<Estimate>> Backward() const {
    std::vector<std::vector<Total>> totals;
    for (size_t i = first_; i <= input(kV); ++i) totals.emplace_back(in_[i].values.size());
    for (int64_t row = 0; row < rows(); ++row) {
      const Query query = QueryOf(row);
      const int64_t dy = Result(query);
      const int64_t q = Part(query, query.step, kQ);
      const Estimate delta = Dot(0, dy, 1, dy);
      for (const int64_t j : query.keys) {
        const int64_t k = Part(query, j, kK);
        const int64_t v = Part(query, j, kV);
        const Estimate p = Flushable(Exp(Score(query, j) - Rounded(in_[2].values[row], 0)));
        const Estimate kept = p * Keep(query, j);
        const Estimate ds = Flushable(Estimate{attention_.scale} * p *
                                      (Keep(query, j) * Dot(0, dy, input(kV), v) - delta));
        for (int64_t d = 0; d < depth_; ++d) {
          totals[input(kQ) - first_][q + d].Add(Times(ds, input(kK), k + d));
          totals[input(kK) - first_][k + d].Add(Times(ds, input(kQ), q + d));
          totals[input(kV) - first_][v + d].Add(Times(kept, 0, dy + d));
        }
      }
    }
    std::vector<std::vector<Estimate>> gradients;
    for (const std::vector<Total>& each : totals) {
      std::ranges::transform(each, gradients.emplace_back(each.size()).begin(), &Total::Get);
    }
    return gradients;
  }

 private:
  enum Which { kQ, kK, kV };

  struct Query {
    int64_t sequence;
    int64_t head;
    int64_t step;
    std::vector<int64_t> keys;  // That it sees.
  };

  // A device may flush a subnormal number to zero, also one that a later factor would enlarge.
  static Estimate Flushable(Estimate x) {
    return {x.value, x.error + std::numeric_limits<float>::min()};
  }

  size_t input(Which which) const { return first_ + (packed_ ? 0 : which); }
  const Shape& shape(Which which) const { return in_[input(which)].type.shape; }
  // Of log_sum.
  int64_t rows() const { return sequences_ * heads_ * queries_; }

  Query QueryOf(int64_t row) const {
    Query query = {row / queries_ / heads_, row / queries_ % heads_, row % queries_, {}};
    size_t next = input(kV) + 1;
    const auto optional = [&](bool given, int64_t stride) {
      return given ? &in_[next++].values[query.sequence * stride] : nullptr;
    };
    const double* length = optional(attention_.has_lengths, 1);
    const double* ids = optional(attention_.has_segments, keys_);
    const double* offset = optional(attention_.has_offset, 0);
    const double* mask = optional(attention_.has_mask, keys_);
    int64_t place = query.step;
    if (offset != nullptr) place += std::clamp<int64_t>(std::llround(*offset), 0, keys_ - queries_);
    for (int64_t j = 0; j < keys_; ++j) {
      const auto foreign = [&](double id) { return id != ids[place]; };
      const bool hidden = (attention_.causal && j > place) ||
                          (attention_.window > 0 && std::abs(place - j) >= attention_.window) ||
                          (length != nullptr && static_cast<double>(j) >= std::max(1.0, *length)) ||
                          (mask != nullptr && mask[j] == 0) ||
                          (ids != nullptr && std::any_of(ids + std::min(j, place),
                                                         ids + std::max(j, place) + 1, foreign));
      if (!hidden) query.keys.push_back(j);
    }
    return query;
  }

  int64_t Row(const Query& query, int64_t step, int64_t steps) const {
    return attention_.time_major ? step * sequences_ + query.sequence
                                 : query.sequence * steps + step;
  }
  int64_t Part(const Query& query, int64_t step, Which which) const {
    int64_t head = which == kQ ? query.head : query.head / (heads_ / key_heads_);
    if (packed_ && which != kQ) head += heads_ + (which == kV ? key_heads_ : 0);
    return (Row(query, step, which == kQ ? queries_ : keys_) * shape(which)[2] + head) * depth_;
  }
  int64_t Result(const Query& query) const {
    return (Row(query, query.step, queries_) * heads_ + query.head) * depth_;
  }

  Estimate Times(Estimate factor, size_t tensor, int64_t i) const {
    const double x = in_[tensor].values[i];
    return Rounded(factor.value * x, factor.error * std::abs(x), product_error_);
  }
  Estimate Dot(size_t a, int64_t i, size_t b, int64_t j) const {
    Total total;
    for (int64_t d = 0; d < depth_; ++d) total.Add(Times({in_[a].values[i + d]}, b, j + d));
    return total.Get();
  }

  Estimate Score(const Query& query, int64_t key) const {
    return Estimate{attention_.scale} *
           Dot(input(kQ), Part(query, query.step, kQ), input(kK), Part(query, key, kK));
  }

  Estimate Keep(const Query& query, int64_t key) const {
    if (attention_.dropout == 0) return {1};
    std::array<uint32_t, 3> counter = {};
    std::ranges::transform(in_.back().values, counter.begin(),
                           [](double word) { return static_cast<int32_t>(word); });
    const auto bits =
        Threefry((uint64_t{counter[1]} << 32 | counter[0]) ^ attention_.stream,
                 static_cast<uint32_t>((query.head * queries_ + query.step) * keys_ + key),
                 static_cast<uint32_t>(counter[2] + query.sequence));
    if (UnitInterval(bits[0]) < attention_.dropout) return {};
    return Estimate{1} / (Estimate{1} - Estimate{attention_.dropout});
  }

  op::Attention attention_;
  const std::vector<HostTensor>& in_;
  size_t first_;
  bool packed_;
  int64_t sequences_;
  int64_t queries_;
  int64_t keys_;
  int64_t key_heads_;
  int64_t heads_;
  int64_t depth_;
  double product_error_;
};

}  // namespace lionet
