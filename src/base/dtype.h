// How each DType lies in memory, and the host's conversions between types of numbers.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string_view>
#include <type_traits>

#include "base/four_bit.h"
#include "lionet/shape.h"

namespace lionet {

// A float's upper half.
struct Bfloat16 {
  Bfloat16() = default;
  // To nearest, with ties to even, as the kernels round. A NaN stays one.
  explicit Bfloat16(float number) {
    const auto wide = std::bit_cast<uint32_t>(number);
    bits = (wide & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// A sign, 5 bits of exponent biased by 15, and 10 of fraction.
struct Float16 {
  Float16() = default;
  // To nearest, with ties to even. From 65,520 on it is infinite, and a NaN stays one.
  explicit Float16(float number) {
    const auto wide = std::bit_cast<uint32_t>(number);
    const uint32_t size = wide & 0x7FFFFFFF;
    // Below 2^-14 all numbers are 2^-24 apart, as are the floats from 0.5 on, so a sum rounds them.
    const uint32_t small = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) - 0x3F000000;
    const uint32_t normal = (size - ((127 - 15) << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    const uint32_t rounded = size < (127 - 14) << 23 ? small : std::min(normal, 0x7C00U);
    bits = size > 0x7F800000 ? 0x7FFF : (wide >> 16 & 0x8000) | rounded;
  }
  explicit operator float() const {
    // In a float's places, the exponent lacks only the difference of the biases: 127 - 15.
    float size = std::bit_cast<float>((bits & 0x7FFFU) << 13) * 0x1p112F;
    if ((bits & 0x7C00) == 0x7C00) size = (bits & 0x3FF) == 0 ? INFINITY : NAN;
    return (bits >> 15) == 0 ? size : -size;
  }

  uint16_t bits;
};

// The table of the types whose elements stand alone, which is all but kFourBit. Calls `use` with
// the type's name and one of its elements.
template <typename Use>
auto VisitDType(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::kInt32:
      return use("int32", int32_t{});
    case DType::kBfloat16:
      return use("bfloat16", Bfloat16{});
    case DType::kFloat16:
      return use("float16", Float16{});
    case DType::kFourBit:
      throw std::logic_error("a 4-bit number has no meaning outside its block");
    case DType::kFloat32:
      break;
  }
  return use("float32", float{});
}

// Elements are stored in blocks, which for kFourBit hold several and their scale.
struct DTypeInfo {
  std::string_view name;
  uint64_t block_elements;
  uint64_t block_bytes;

  uint64_t Bytes(uint64_t elements) const {
    return (elements + block_elements - 1) / block_elements * block_bytes;
  }
};
inline DTypeInfo InfoOf(DType dtype) {
  if (dtype == DType::kFourBit) return {"nf4", FourBitBlock::kNumbers, sizeof(FourBitBlock)};
  return VisitDType(dtype, [](auto name, auto one) { return DTypeInfo{name, 1, sizeof one}; });
}

// Whether it is one of the types in which mixed precision stores floats.
constexpr bool IsNarrow(DType dtype) {
  return dtype == DType::kBfloat16 || dtype == DType::kFloat16;
}

// At any alignment, and in place between types of one size. A number that becomes an integer must
// be in its range.
template <typename From, typename To>
void ConvertNumbers(const void* from, size_t count, void* to) {
  // A 16-bit type converts only to and from a float.
  using Between = std::conditional_t<std::is_class_v<From> || std::is_class_v<To>, float, To>;
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    From number;
    std::memcpy(&number, static_cast<const std::byte*>(from) + i * sizeof(From), sizeof(From));
    const auto converted = static_cast<To>(static_cast<Between>(number));
    std::memcpy(static_cast<std::byte*>(to) + i * sizeof(To), &converted, sizeof(To));
  }
}

// The same, to and from a type that is known only at run time.
template <typename Number>
void Encode(std::span<const Number> from, DType dtype, void* to) {
  if (dtype == DType::kFourBit) {
    std::array<float, FourBitBlock::kNumbers> floats{};
    for (size_t first = 0; first < from.size(); first += floats.size()) {
      const size_t count = std::min(floats.size(), from.size() - first);
      ConvertNumbers<Number, float>(&from[first], count, floats.data());
      const FourBitBlock block = FourBitBlock::Nearest({floats.data(), count});
      std::memcpy(static_cast<std::byte*>(to) + InfoOf(dtype).Bytes(first), &block, sizeof block);
    }
    return;
  }
  VisitDType(dtype, [&](auto /*name*/, auto one) {
    ConvertNumbers<Number, decltype(one)>(from.data(), from.size(), to);
  });
}
template <typename Number>
void Decode(const void* from, DType dtype, std::span<Number> to) {
  if (dtype == DType::kFourBit) {
    for (size_t first = 0; first < to.size(); first += FourBitBlock::kNumbers) {
      FourBitBlock block{};
      std::memcpy(&block, static_cast<const std::byte*>(from) + InfoOf(dtype).Bytes(first),
                  sizeof block);
      const auto count = std::min<int64_t>(FourBitBlock::kNumbers, to.size() - first);
      for (int64_t i = 0; i < count; ++i) to[first + i] = static_cast<Number>(block[i]);
    }
    return;
  }
  VisitDType(dtype, [&](auto /*name*/, auto one) {
    ConvertNumbers<decltype(one), Number>(from, to.size(), to.data());
  });
}

}  // namespace lionet
