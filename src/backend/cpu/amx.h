// The micro-kernel of AMX, whose registers are tiles of 16 x 16 words.
#pragma once

#include <cstdint>

#include "backend/cpu/lookahead.h"

namespace lionet::cpu {

// The kernel has no edges. Its rows and columns come in whole squares of this side, and what lies
// past the ends of a and b only reaches sums that nobody reads.
inline constexpr int64_t kTileSquare = 32;
// Its depth is a multiple of this many words, so both operands must be padded with zeros.
inline constexpr int64_t kTileDepth = 16;

// While it lives, its thread may call MultiplyTiles, if `wanted`.
class TileSession {
 public:
  explicit TileSession(bool wanted);
  TileSession(const TileSession&) = delete;
  TileSession& operator=(const TileSession&) = delete;
  ~TileSession();

 private:
  bool wanted_;
};

// c [rows, columns] = a [rows, depth] b [depth, columns], perhaps plus c itself. a and b are words.
struct TileProduct {
  const float* a = nullptr;
  int64_t a_pitch = 0;
  const float* b = nullptr;  // One panel [depth, kTileSquare] after another.
  float* c = nullptr;
  int64_t c_pitch = 0;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  bool accumulate = false;
  Lookahead* ahead = nullptr;  // Or null.
};

void MultiplyTiles(const TileProduct& product);

}  // namespace lionet::cpu
