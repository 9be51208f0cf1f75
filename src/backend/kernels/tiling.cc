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

// The model of a compute unit. OpenCL reveals none of this; most GPUs are within a factor of 2.
constexpr double kWarp = 32;  // Threads that run in step.
constexpr double kSchedulers = 4;
constexpr double kRegisters = 65536;
constexpr double kMostRegistersAThread = 200;
constexpr double kLocalBytes = 220000;

// Costs in cycles, fitted to timings of dense layers and convolutions on an NVIDIA H200.
constexpr double kMultiplyAdd = 0.9;
constexpr double kLocalRead = 6.7;
constexpr double kLoad = 18;
constexpr double kTransposedStore = 4;
constexpr double kLoadLatency = 580;
constexpr double kGroupStart = 1300;
constexpr double kLaunch = 8000;
constexpr double kPartialSum = 0.27;

// The cycles that a product takes, less those that are the same under every tiling.
double Estimate(const Product& product, const Tiling& tiling, const DeviceLimits& limits) {
  // A thread's work in one step, and its registers.
  const double sums = tiling.thread_m * tiling.thread_n;
  const double reads = CeilDiv(tiling.thread_m, 4) + CeilDiv(tiling.thread_n, 4);
  double step = tiling.tile_k * (sums * kMultiplyAdd + reads * kLocalRead);
  double registers = 32 + sums + 2 * (tiling.thread_m + tiling.thread_n);
  for (const auto& [factor, tile] :
       {std::pair(product.a, tiling.tile_m), std::pair(product.b, tiling.tile_n)}) {
    const double loads = CeilDiv(tile * tiling.tile_k / factor.width, tiling.threads());
    step += loads * (kLoad + (factor.along_k ? factor.width * kTransposedStore : 0));
    registers += loads * (factor.width + 2);
  }
  if (registers > kMostRegistersAThread) return std::numeric_limits<double>::max();

  // The busiest unit is bound by issuing its groups' instructions, or by the latency of each wave
  // of groups that fit on it together, or a little by both.
  const double warps = std::ceil(tiling.threads() / kWarp);
  const double groups = CeilDiv(tiling.tiles(product) * tiling.splits, limits.compute_units);
  const double together =
      std::floor(std::min(kRegisters / (registers * warps * kWarp),
                          kLocalBytes / static_cast<double>(tiling.local_bytes())));
  const double steps = tiling.steps(product);
  const double issue = std::ceil(groups * warps / kSchedulers) * (steps * step + sums);
  const double latency = std::ceil(groups / std::max(together, 1.0)) *
                         (kGroupStart + steps * std::hypot(kLoadLatency, step));
  const double cycles = std::cbrt(std::pow(issue, 3) + std::pow(latency, 3));
  if (tiling.splits == 1) return cycles;
  return cycles + SecondPassCycles(product.batch * product.m * product.n * tiling.splits, limits);
}

}  // namespace

int64_t Tiling::tiles(const Product& product) const {
  return product.batch * CeilDiv(product.m, tile_m) * CeilDiv(product.n, tile_n);
}

int64_t Tiling::steps(const Product& product) const { return CeilDiv(product.k, splits * tile_k); }

uint64_t Tiling::local_bytes() const {
  // Two steps of two operands, with at most these gaps.
  return sizeof(float) * 2 * (tile_k * (tile_m + tile_n) + 2 * std::max(4 * tile_k, 32));
}

Tiling ChooseTiling(const Product& product, const DeviceLimits& limits) {
  constexpr std::array<std::pair<int, int>, 7> kThreadTiles = {
      {{8, 8}, {8, 4}, {4, 8}, {4, 4}, {4, 2}, {2, 4}, {2, 2}}};
  Tiling best;
  double least = std::numeric_limits<double>::max();
  const auto try_splits = [&](Tiling tiling) {
    if (tiling.threads() > std::min(limits.group_size, kMostThreads)) return;
    if (tiling.local_bytes() > limits.local_memory) return;
    const int64_t steps = CeilDiv(product.k, tiling.tile_k);
    const int64_t most =
        std::min(steps, kMostScratchFloats / (product.batch * product.m * product.n));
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
        for (const int tile_k : {8, 16, 32, 64})
          try_splits({tile_m, tile_n, tile_k, thread_m, thread_n});
      }
    }
  }
  return best;
}

double ProductCycles(const Product& product, const DeviceLimits& limits) {
  return Estimate(product, ChooseTiling(product, limits), limits);
}

double SecondPassCycles(int64_t floats, const DeviceLimits& limits) {
  return kLaunch + static_cast<double>(floats) * kPartialSum / limits.compute_units;
}

}  // namespace lionet::kernels
