// Random numbers, shapes and the pieces of messages.
#include <gtest/gtest.h>

#include "base/range.h"
#include "base/text.h"
#include "lionet/random.h"
#include "lionet/shape.h"
#include "support/errors.h"
#include "support/moments.h"

namespace lionet {
namespace {

using Words = std::array<uint32_t, 2>;

// The three test vectors that Random123 publishes for threefry2x32 with 20 rounds.
TEST(RandomTest, ThreefryGivesTheKnownAnswers) {
  EXPECT_EQ(Threefry(0, 0, 0), Words({0x6b200159, 0x99ba4efe}));
  EXPECT_EQ(Threefry(~uint64_t{0}, ~0U, ~0U), Words({0x1cb996fc, 0xbb002be7}));
  EXPECT_EQ(Threefry(0x0370734413198a2e, 0x243f6a88, 0x85a308d3), Words({0xc4923a9c, 0x483df7a0}));
}

TEST(RandomTest, TheUnitIntervalLeavesOutOne) {
  EXPECT_EQ(UnitInterval(0), 0);
  EXPECT_EQ(UnitInterval(~0U), 1 - 0x1p-24F);
}

// With 40,000 draws a mean is off by 0.005 deviations; each bound is four such errors or more.
template <typename Draw>
Moments Sample(const Draw& draw) {
  std::vector<float> numbers(40000);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = draw(i);
  return Moments(numbers);
}

TEST(RandomTest, DrawsHaveTheMomentsOfTheirDistributions) {
  const RandomStream random(7);
  const Moments uniform = Sample([&](uint64_t i) { return random.Uniform(i); });
  EXPECT_NEAR(uniform.mean, 0.5, 0.006);
  EXPECT_NEAR(uniform.deviation, std::sqrt(1.0 / 12), 0.003);
  EXPECT_NEAR(uniform.kurtosis, 1.8, 0.03);
  const Moments normal = Sample([&](uint64_t i) { return random.Normal(i); });
  EXPECT_NEAR(normal.mean, 0, 0.02);
  EXPECT_NEAR(normal.deviation, 1, 0.015);
  EXPECT_NEAR(normal.kurtosis, 3, 0.1);
}

TEST(RandomTest, NeighboursAndForksAreUncorrelated) {
  const RandomStream a = RandomStream(0).Fork("w1");
  for (const RandomStream& b :
       {RandomStream(0).Fork("w2"), RandomStream(1).Fork("w1"), a.Fork(0)}) {
    EXPECT_NEAR(Sample([&](uint64_t i) { return a.Normal(i) * b.Normal(i); }).mean, 0, 0.02);
  }
  EXPECT_NEAR(Sample([&](uint64_t i) { return a.Normal(i) * a.Normal(i + 1); }).mean, 0, 0.02);
  EXPECT_NE(a.Bits(1), a.Bits(1 + (uint64_t{1} << 32)));
  EXPECT_NE(a.Fork("x").Fork("y").key(), a.Fork("y").Fork("x").key());
}

TEST(ShapeTest, CountsElementsWithinALimit) {
  EXPECT_EQ(ElementCount({}), 1);
  EXPECT_EQ(ElementCount({1 << 20, 1 << 20}), kMaxElements);
  EXPECT_BAD_INPUT(ElementCount({3, 0}), "3x0");
  EXPECT_BAD_INPUT(ElementCount({1 << 30, 1 << 30, 1 << 30}), "1073741824x");
}

TEST(RangeTest, PartsCoverTheCountAndDifferByOneAtMost) {
  EXPECT_EQ(Part(10, 3, 0), Range({0, 3}));
  EXPECT_EQ(Part(10, 3, 1), Range({3, 6}));
  EXPECT_EQ(Part(10, 3, 2), Range({6, 10}));
}

TEST(MessageTextTest, FormatsCountsAndSuggests) {
  EXPECT_EQ(FormatBytes(512), "512 B");
  EXPECT_EQ(FormatBytes(uint64_t{3} << 29), "1.5 GiB");
  EXPECT_EQ(Counted(1, "worker"), "1 worker");
  EXPECT_EQ(Counted(0, "worker"), "0 workers");
  EXPECT_EQ(Suggestion("nrom", {"conv", "norm"}), " Did you mean 'norm'?");
  EXPECT_EQ(Suggestion("pooling", {"conv", "norm"}), "");
  EXPECT_EQ(Suggestion("y", {"x"}), "");
  EXPECT_EQ(Suggestion("conv3", {"conv2"}), "");
  EXPECT_EQ(Suggestion("kELU", {"kReLU", "kGELU"}), "");
  EXPECT_EQ(Suggestion("dtaa", {"data", "data"}), " Did you mean 'data'?");
}

}  // namespace
}  // namespace lionet
