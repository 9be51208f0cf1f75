// Mixed precision: which tensors are stored as bfloat16. Arithmetic stays float32 throughout.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "graph/graph.h"

namespace lionet {

// How the kernels of an op under bf16 take one of its tensors of floats.
enum class Storage {
  kNarrow,  // What a product, a convolution or an attention multiplies.
  kEither,
  kWide,  // Statistics, losses, sums, a norm's parameters, and indices.
};

// A MatMul's bias is kEither, but always of the same type as its result.
Storage InputStorage(const Op& op, size_t input);
Storage OutputStorage(const Op& op, size_t output);

// Gives every product bfloat16 operands, and narrows the values that lie between products:
//  - A value from which no product follows, such as a loss or a parameter's gradient, stays wide.
//  - Any other op's result is narrow if all of its full-sized inputs are. So a sum that starts
//    wide, such as a transformer's residual stream, stays so.
//  - A value that only products read is written narrow in the first place.
// Inputs, outputs and the values that cross between workers stay float32 and keep their ids. A
// graph with no product is unchanged.
Graph NarrowToBf16(const Graph& graph);

// To nearest, with ties to even, as the kernels round.
inline uint16_t ToBf16(float number) {
  const auto bits = std::bit_cast<uint32_t>(number);
  return std::isnan(number) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline float FromBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace lionet
