// Float16, against its definition in float64.
#include "base/dtype.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace lionet {
namespace {

constexpr int kSign = 0x8000;
constexpr int kInfinity = 0x7C00;

// Of a code up to kInfinity, which stands here for the next power of two.
double Size(int code) {
  const int exponent = code >> 10;
  const int fraction = code & 0x3FF;
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

TEST(Float16Test, EveryCodeWidensExactlyAndComesBack) {
  for (int code = 0; code <= 0xFFFF; ++code) {
    const auto wide = static_cast<float>(std::bit_cast<Float16>(static_cast<uint16_t>(code)));
    const int size = code & ~kSign;
    if (size > kInfinity) {
      ASSERT_TRUE(std::isnan(wide)) << code;
      ASSERT_GT(Float16(wide).bits & ~kSign, kInfinity) << code;
      continue;
    }
    ASSERT_EQ(std::abs(wide), size == kInfinity ? HUGE_VAL : Size(size)) << code;
    ASSERT_EQ(std::signbit(wide), code >= kSign) << code;
    ASSERT_EQ(Float16(wide).bits, code);
  }
}

TEST(Float16Test, EveryTieGoesToEvenAndItsNeighboursToTheNearest) {
  for (int below = 0; below < kInfinity; ++below) {
    for (const int sign : {0, kSign}) {
      const auto tie = static_cast<float>((Size(below) + Size(below + 1)) / (sign == 0 ? 2 : -2));
      ASSERT_EQ(Float16(tie).bits, sign | (below + below % 2)) << tie;
      ASSERT_EQ(Float16(std::nextafter(tie, 0.0F)).bits, sign | below) << tie;
      ASSERT_EQ(Float16(std::nextafter(tie, 2 * tie)).bits, sign | (below + 1)) << tie;
    }
  }
}

TEST(Float16Test, FloatsFarOutsideItsRangeBecomeZeroOrInfinite) {
  using Limits = std::numeric_limits<float>;
  EXPECT_EQ(Float16(Limits::denorm_min()).bits, 0);
  EXPECT_EQ(Float16(-Limits::min()).bits, kSign);
  EXPECT_EQ(Float16(1e5F).bits, kInfinity);
  EXPECT_EQ(Float16(Limits::lowest()).bits, kSign | kInfinity);
  // All of this NaN's fraction is in the bits that are dropped.
  EXPECT_GT(Float16(std::bit_cast<float>(0x7F800001U)).bits, kInfinity);
}

TEST(DTypeTest, JustTheTwoTypesOfSixteenBitsAreNarrow) {
  for (const DType type :
       {DType::kFloat32, DType::kInt32, DType::kBfloat16, DType::kFourBit, DType::kFloat16}) {
    EXPECT_EQ(IsNarrow(type), InfoOf(type).Bytes(64) == 128) << InfoOf(type).name;
  }
}

}  // namespace
}  // namespace lionet
