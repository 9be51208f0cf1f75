#include "backend/kernels/tiling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "base/arithmetic.h"

namespace lionet::kernels {
namespace {

constexpr int kMostThreads = 256;
constexpr int kWarp = 32;
constexpr int64_t kMostPartialFloats = int64_t{1} << 24;

// Cycles of one compute unit.
double Estimate(const Product& product, const Tiling& tiling, const DeviceLimits& limits) {
  const double threads = tiling.threads();
  const double warps = std::ceil(threads / kWarp);
  const auto loads = [&](const Factor& factor, int tile) {
    return std::ceil(static_cast<double>(tile) * tiling.tile_k / factor.width / threads);
  };
  const auto cost = [&](const Factor& factor, int tile) {
    return loads(factor, tile) *
           ((factor.gathered ? 16 : 8) + (factor.along_k ? 3 * factor.width : 3));
  };
  const double sums = tiling.thread_m * tiling.thread_n;
  const double reads = CeilDiv(tiling.thread_m, 4) + CeilDiv(tiling.thread_n, 4);
  const double issue = tiling.tile_k * (sums + 4 * reads) + cost(product.a, tiling.tile_m) +
                       cost(product.b, tiling.tile_n) + 20;
  const double registers = 32 + sums + 2 * (tiling.thread_m + tiling.thread_n) +
                           loads(product.a, tiling.tile_m) * (product.a.width + 2) +
                           loads(product.b, tiling.tile_n) * (product.b.width + 2);
  if (registers > 200) return std::numeric_limits<double>::max();
  const auto groups = static_cast<double>(tiling.tiles(product) * tiling.splits);
  const double a_unit = std::ceil(groups / limits.compute_units);
  const double resident = std::min({a_unit, std::floor(65536 / (registers * warps * kWarp)),
                                    std::floor(200000.0 / tiling.local_bytes()), 32.0});
  const double busy = issue * std::max(1.0, resident * warps / 4);
  const double step = std::hypot(busy, std::max(600.0, issue * 0.8));
  double cycles = std::ceil(a_unit / resident) *
                  (tiling.steps(product) * step + 1000 + sums * resident * warps);
  if (tiling.splits > 1) {
    cycles += 5000 + static_cast<double>(product.batch * product.m * product.n * tiling.splits) /
                         (3.0 * limits.compute_units);
  }
  return cycles;
}

}  // namespace

int64_t Tiling::tiles(const Product& product) const {
  return product.batch * CeilDiv(product.m, tile_m) * CeilDiv(product.n, tile_n);
}

int64_t Tiling::steps(const Product& product) const { return CeilDiv(product.k, splits * tile_k); }

uint64_t Tiling::local_bytes() const { return sizeof(float) * 2 * tile_k * (tile_m + tile_n + 8); }

Tiling ChooseTiling(const Product& product, const DeviceLimits& limits) {
  constexpr std::array<std::pair<int, int>, 5> kThreadTiles = {
      {{8, 8}, {8, 4}, {4, 8}, {4, 4}, {2, 2}}};
  Tiling best;
  double least = std::numeric_limits<double>::max();
  const auto try_splits = [&](Tiling tiling) {
    if (tiling.threads() > std::min(limits.group_size, kMostThreads)) return;
    if (tiling.local_bytes() > limits.local_memory) return;
    const int64_t steps = CeilDiv(product.k, tiling.tile_k);
    const int64_t most =
        std::min(steps, kMostPartialFloats / (product.batch * product.m * product.n));
    // Splits pay when they fill every compute unit with a whole number of groups.
    for (const int groups_a_unit : {0, 1, 2, 3, 4, 6, 8}) {
      const int64_t fill = int64_t{groups_a_unit} * limits.compute_units / tiling.tiles(product);
      tiling.splits = CeilDiv(steps, CeilDiv(steps, std::max<int64_t>(1, std::min(fill, most))));
      const double cycles = Estimate(product, tiling, limits);
      if (cycles < least) least = cycles, best = tiling;
    }
  };
  for (const auto& [thread_m, thread_n] : kThreadTiles) {
    for (int tile_m = std::max(thread_m, 4); tile_m <= 256; tile_m *= 2) {
      for (int tile_n = std::max(thread_n, 4); tile_n <= 256; tile_n *= 2) {
        for (const int tile_k : {8, 16, 32})
          try_splits({tile_m, tile_n, tile_k, thread_m, thread_n});
      }
    }
  }
  return best;
}

}  // namespace lionet::kernels
