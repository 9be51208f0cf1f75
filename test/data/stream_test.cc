// The order of samples, and reading ahead.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <future>
#include <map>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "data/prefetcher.h"
#include "data/sample_order.h"
#include "support/errors.h"

namespace lionet {
namespace {

std::vector<int64_t> Epoch(const SampleOrder& order, int64_t size, int64_t epoch) {
  std::vector<int64_t> records(size);
  for (int64_t i = 0; i < size; ++i) records[i] = order.RecordAt(epoch * size + i);
  return records;
}

TEST(SampleOrderTest, WithoutShuffleWrapsRoundInFileOrder) {
  const SampleOrder order(3, false, 0, RandomStream(1));
  EXPECT_EQ(Epoch(order, 7, 0), std::vector<int64_t>({0, 1, 2, 0, 1, 2, 0}));
}

TEST(SampleOrderTest, SkipsFromZeroToTheLimit) {
  std::set<int64_t> starts;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const SampleOrder order(10, false, 3, RandomStream(seed));
    starts.insert(order.RecordAt(0));
    EXPECT_EQ(order.RecordAt(9), (order.RecordAt(0) + 9) % 10);
  }
  EXPECT_EQ(starts, std::set<int64_t>({0, 1, 2, 3}));
}

TEST(SampleOrderTest, EachEpochHoldsEachRecordOnce) {
  for (const int64_t size : {1, 2, 3, 7, 63, 64, 65, 257, 1000, 4097}) {
    const SampleOrder order(size, true, 5000, RandomStream(size));
    std::vector<int64_t> all(size);
    std::iota(all.begin(), all.end(), 0);
    for (const int64_t epoch : {int64_t{0}, int64_t{1}, int64_t{1} << 40}) {
      std::vector<int64_t> records = Epoch(order, size, epoch);
      std::ranges::sort(records);
      ASSERT_EQ(records, all) << size;
    }
  }
}

TEST(SampleOrderTest, FollowsFromTheSeedAndTheEpoch) {
  const auto epoch = [](uint64_t seed, int64_t number) {
    return Epoch(SampleOrder(50, true, 0, RandomStream(seed)), 50, number);
  };
  EXPECT_EQ(epoch(1, 0), epoch(1, 0));
  EXPECT_NE(epoch(1, 0), epoch(1, 1));
  EXPECT_NE(epoch(1, 0), epoch(2, 0));
}

// Pearson's statistic against equal counts, in standard deviations from its mean.
template <typename Key>
double Unevenness(const std::map<Key, int>& counts, int cells, int draws) {
  const double expected = static_cast<double>(draws) / cells;
  double statistic = -draws;
  for (const auto& cell : counts) statistic += cell.second / expected * cell.second;
  return (statistic - (cells - 1)) / std::sqrt(2.0 * (cells - 1));
}

TEST(SampleOrderTest, AllOrdersOfATinySetAreEquallyLikely) {
  constexpr int kEpochs = 24000;
  const SampleOrder order(5, true, 0, RandomStream(0));
  std::map<std::vector<int64_t>, int> counts;
  for (int epoch = 0; epoch < kEpochs; ++epoch) ++counts[Epoch(order, 5, epoch)];
  EXPECT_LT(Unevenness(counts, 120, kEpochs), 4);
}

TEST(SampleOrderTest, NeighboursInALargeSetAreUnrelated) {
  constexpr int kSize = 60000;
  const std::vector<int64_t> records =
      Epoch(SampleOrder(kSize, true, 0, RandomStream(0)), kSize, 0);
  std::map<std::pair<int64_t, int64_t>, int> counts;
  for (int i = 1; i < kSize; ++i) ++counts[{records[i - 1] / 3000, records[i] / 3000}];
  EXPECT_LT(Unevenness(counts, 20 * 20, kSize - 1), 4);
}

void WriteItem(int64_t item, std::span<std::byte> bytes) {
  std::memcpy(bytes.data(), &item, sizeof(item));
}

int64_t ReadItem(std::span<const std::byte> bytes) {
  int64_t item = 0;
  std::memcpy(&item, bytes.data(), sizeof(item));
  return item;
}

TEST(PrefetcherTest, DeliversInOrderInAFewAlignedBuffers) {
  Prefetcher prefetcher(9, 1000, WriteItem);
  std::set<const std::byte*> buffers;
  for (int64_t item = 0; item < 1000; ++item) {
    const auto bytes = prefetcher.Next();
    ASSERT_EQ(bytes.size(), 9U);
    ASSERT_EQ(ReadItem(bytes), item);
    ASSERT_EQ(reinterpret_cast<uintptr_t>(bytes.data()) % alignof(float), 0U);
    buffers.insert(bytes.data());
  }
  EXPECT_LE(buffers.size(), 4U);
}

TEST(PrefetcherTest, WorksAheadButSparesTheHeldItem) {
  std::promise<void> three_ahead;
  const std::future<void> filled = three_ahead.get_future();
  int64_t last = -1;
  {
    Prefetcher prefetcher(8, INT64_MAX, [&](int64_t item, std::span<std::byte> bytes) {
      WriteItem(item, bytes);
      last = item;
      if (item == 3) three_ahead.set_value();
    });
    const auto held = prefetcher.Next();
    filled.wait();
    EXPECT_EQ(ReadItem(held), 0);
  }
  EXPECT_EQ(last, 3);
}

TEST(PrefetcherTest, RethrowsAtTheItemThatFailed) {
  Prefetcher prefetcher(8, 10, [](int64_t item, std::span<std::byte> bytes) {
    if (item == 2) throw BadInput("item {}", item);
    WriteItem(item, bytes);
  });
  EXPECT_EQ(ReadItem(prefetcher.Next()), 0);
  EXPECT_EQ(ReadItem(prefetcher.Next()), 1);
  EXPECT_BAD_INPUT(prefetcher.Next(), "item 2");
  EXPECT_BAD_INPUT(prefetcher.Next(), "item 2");
}

TEST(PrefetcherTest, SeveralThreadsDeliverInOrderUpToTheFirstFailure) {
  Prefetcher prefetcher(
      8, 1000,
      [](int64_t item, std::span<std::byte> bytes) {
        if (item >= 901) throw BadInput("item {}", item);
        WriteItem(item, bytes);
      },
      3);
  for (int64_t item = 0; item < 901; ++item) ASSERT_EQ(ReadItem(prefetcher.Next()), item);
  EXPECT_BAD_INPUT(prefetcher.Next(), "item 901");
}

TEST(PrefetcherTest, FillsNothingOfAnEmptyRun) {
  int calls = 0;
  {
    const Prefetcher prefetcher(8, 0, [&](int64_t, std::span<std::byte>) { ++calls; });
  }
  EXPECT_EQ(calls, 0);
}

}  // namespace
}  // namespace lionet
