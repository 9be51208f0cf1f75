// A matrix of a product as it is stored, and the ways in which a block of it is packed into the
// words of multiplier.h.
#pragma once

#include <cstdint>
#include <span>

#include "backend/cpu/lookahead.h"
#include "backend/cpu/numbers.h"
#include "backend/cpu/packed.h"
#include "backend/cpu/patches.h"

namespace lionet::cpu {

// Its stored rows are called lines. Those of a, and those of a transposed b, run along the depth.
struct Operand {
  // Packing holds this many lines at a time in its `spare`.
  static constexpr int64_t kSpareLines = 64;

  Numbers data;
  int64_t pitch = 0;
  const Patches* patches = nullptr;  // Or null, if it is dense.
  bool pairs = false;                // Whether a word gets two numbers.

  // The memory of a block, if it is dense.
  Region Under(Share lines, Share range) const;

  // The lines run along the depth. `to` gets [lines, words], with zeros past the end of the depth.
  void PackAlong(Share lines, Share depth, int64_t words, float* to, int64_t to_pitch) const;

  // The same, but turned: each panel gets the lines that are its columns.
  void PackTurned(Share depth, const Packed& to, float* spare) const;

  // Each line is a step of the depth, and each panel gets its own columns, counted from `origin`.
  void PackAcross(Share depth, int64_t origin, const Packed& to, float* spare) const;

 private:
  void Read(Share lines, Share range, Numbers to, int64_t to_pitch) const;
};

}  // namespace lionet::cpu
