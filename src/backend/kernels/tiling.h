// Chooses the tiles of gemm.cl for a product and a device.
#pragma once

#include <cstdint>

#include "backend/kernels/plan.h"

namespace lionet::kernels {

// The most partial results that are ever written to be read again: 64 MiB.
inline constexpr int64_t kMostScratchFloats = int64_t{1} << 24;

// How an operand lies in memory.
struct Factor {
  bool along_k = true;  // Its runs go along K, rather than along M or N.
  int width = 1;        // How many floats of a run can be loaded at once.
};

// `batch` times y [m, n] = a [m, k] b [k, n].
struct Product {
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Factor a;
  Factor b;
};

// All but `splits` are powers of two.
struct Tiling {
  int tile_m = 4;
  int tile_n = 4;
  int tile_k = 4;
  int thread_m = 4;
  int thread_n = 4;
  int64_t splits = 1;

  int threads() const { return tile_m / thread_m * (tile_n / thread_n); }
  int64_t tiles(const Product& product) const;
  // How many times a group goes through `tile_k`.
  int64_t steps(const Product& product) const;
  uint64_t local_bytes() const;
};

// By a model of the time, never by timing, so that the bits of a result are always the same.
Tiling ChooseTiling(const Product& product, const DeviceLimits& limits);

// By the same model: a product under its best tiling, and a further launch that adds up so many
// floats of its results.
double ProductCycles(const Product& product, const DeviceLimits& limits);
double SecondPassCycles(int64_t floats, const DeviceLimits& limits);

}  // namespace lionet::kernels
