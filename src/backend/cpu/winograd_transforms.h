// The transforms of Winograd's convolution on 6 x 6 tiles, with the channels along the vectors.
//
// For a tile d of the input and an r x r filter w, the (7 - r) x (7 - r) outputs are
//   A' ((G w G') * (B' d B)) A,    where * multiplies element by element.
#pragma once

#include <cstdint>

namespace lionet::cpu {

inline constexpr int kWinogradTile = 6;

// Cell (i, j) starts at data[origin + i * row_pitch + j * column_pitch], if bit i of `rows` and bit
// j of `columns` are set. If not, it lies off the map: it reads as 0 and is not written.
template <typename T>
struct Cells {
  T* data = nullptr;
  int64_t origin = 0;
  int64_t row_pitch = 0;
  int64_t column_pitch = 0;
  uint32_t rows = ~0U;
  uint32_t columns = ~0U;
};

// to = T from T' for one constant matrix T. One that leaves the 6 x 6 domain adds `bias`
// [channels], which may be null; but the input's tiles overlap, so that one adds `to` itself. One
// that enters writes every cell.
using Transform = void (*)(const Cells<const float>& from, const Cells<float>& to, int64_t channels,
                           const float* bias);

// One operand's way into the 6 x 6 domain, and the transpose of that, which leads back.
struct TransformPair {
  Transform enter = nullptr;
  Transform leave = nullptr;
};

struct WinogradTransforms {
  TransformPair input;   // B' and B
  TransformPair filter;  // G and G'
  TransformPair output;  // A and A'
};

// `filter_size` is 3 or 5.
WinogradTransforms TransformsFor(int64_t filter_size);

}  // namespace lionet::cpu
