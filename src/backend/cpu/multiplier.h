// The instructions that multiply bfloat16, and which of them this processor gets.
//
// Operands are packed into words of 32 bits. A word holds one float32, or else two bfloat16 that
// are adjacent along the depth, the earlier in the lower half. Sums are float32 either way.
#pragma once

#include <cstdint>
#include <string>

namespace lionet::cpu {

enum class Multiplier {
  kFloats,  // Multiply-adds of vectors. Packing widens bfloat16, so any processor can run it.
  kPairs,   // AVX512-BF16, in the same micro-kernel.
  kTiles    // AMX: see amx.h.
};

// "widen", "avx512" or "amx", in the place of the fastest.
inline constexpr const char* kMultiplierVariable = "LIONET_CPU_BF16";

// Whether the processor has AVX512-BF16, whose rounding of vectors is faster than any other.
extern const bool kHasAvx512Bf16;

// Whether the processor, the system and the SIMD target in use allow it.
bool CanRun(Multiplier multiplier);

Multiplier FastestMultiplier();

// The one that products of bfloat16 get. Throws if the variable names no multiplier that can run.
Multiplier Bf16Multiplier();

// The words that hold so many numbers of the depth, with the zeros that the multiplier wants.
int64_t WordsOf(int64_t depth, Multiplier multiplier);

// For profiles: "AMX", "AVX512-BF16", or the SIMD target.
std::string NameOf(Multiplier multiplier);

}  // namespace lionet::cpu
