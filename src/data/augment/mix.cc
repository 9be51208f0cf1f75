#include "data/augment/mix.h"

#include <algorithm>
#include <cmath>

#include "data/parallel.h"
#include "data/schema.h"
#include "job/phases.h"

namespace lionet::augment {
namespace {

// The logarithm of a draw from Gamma(shape), by Marsaglia and Tsang's method for shape + 1. The
// draw itself would underflow for a small shape.
double LogGamma(RandomStream random, double shape) {
  const double d = shape + 2.0 / 3;
  for (uint64_t attempt = 0;; ++attempt) {
    const RandomStream draws = random.Fork(attempt);
    const auto log_uniform = [&](uint64_t draw) {
      return std::log1p(-double{draws.Uniform(draw)});
    };
    const double x = draws.Normal(0);
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && log_uniform(1) < x * x / 2 + d * (1 - v + std::log(v)))
      return std::log(d * v) + log_uniform(2) / shape;
  }
}

double Beta(RandomStream random, double shape) {
  return 1 / (1 + std::exp(LogGamma(random.Fork("other"), shape) -
                           LogGamma(random.Fork("own"), shape)));
}

// Calls `mix(to, from)` with the start of each row and of its partner. The last row goes first, so
// every partner is still unmixed.
template <typename T, typename Call>
void ForEachPair(std::span<T> rows, std::span<const T> before, const Call& mix) {
  for (size_t start = rows.size(); start > 0;) {
    start -= before.size();
    mix(&rows[start], start == 0 ? before.data() : &rows[start - before.size()]);
  }
}

}  // namespace

Mix::Mix(const LayerProto& input, RandomStream random)
    : size_(RecordShape(input.store_conf())), has_masks_(HasMasks(input.store_conf())) {
  const AugmentProto& conf = input.augment_conf();
  if (random.Uniform(0) >= conf.mix_ratio()) return;
  pastes_ = conf.cutmix() > 0 && (conf.mixup() == 0 || random.Uniform(1) < 0.5F);
  const double share = Beta(random.Fork("share"), pastes_ ? conf.cutmix() : conf.mixup());
  share_ = static_cast<float>(share);
  if (!pastes_) return;
  // The rectangle's centre is anywhere, and the image's edges cut it.
  const auto run = [&](uint64_t draw, int64_t side) -> Range {
    const auto centre = static_cast<int64_t>(random.Bits(draw) % static_cast<uint64_t>(side));
    const auto half = static_cast<int64_t>(std::sqrt(1 - share) * static_cast<double>(side) / 2);
    return {std::max<int64_t>(centre - half, 0), std::min(centre + half, side)};
  };
  across_ = run(2, size_.width);
  down_ = run(3, size_.height);
  share_ =
      1 - static_cast<float>(across_.size() * down_.size()) / static_cast<float>(size_.pixels());
}

template <typename T>
void Mix::Paste(std::span<T> rows, std::span<const T> before, int threads) const {
  ForEachInParallel(threads, threads, [&](int64_t part) {
    const Range lines = Part(down_.size(), threads, part);
    ForEachPair(rows, before, [&](T* to, const T* from) {
      for (int64_t plane = 0; plane < std::ssize(before); plane += size_.pixels()) {
        for (int64_t y = down_.first + lines.first; y < down_.first + lines.end; ++y) {
          const int64_t start = plane + y * size_.width + across_.first;
          std::copy_n(from + start, across_.size(), to + start);
        }
      }
    });
  });
}

void Mix::MixValues(std::span<float> rows, std::span<const float> before, int threads) const {
  if (share_ == 1) return;
  if (pastes_) return Paste(rows, before, threads);
  ForEachInParallel(threads, threads, [&](int64_t part) {
    const Range elements = Part(std::ssize(before), threads, part);
    ForEachPair(rows, before, [elements, share = share_](float* to, const float* from) {
#pragma omp simd
      for (int64_t i = elements.first; i < elements.end; ++i)
        to[i] = share * to[i] + (1 - share) * from[i];
    });
  });
}

void Mix::MixLabels(std::span<int32_t> rows, std::span<const int32_t> before) const {
  if (pastes_ && has_masks_) Paste(rows, before, 1);
}

}  // namespace lionet::augment
