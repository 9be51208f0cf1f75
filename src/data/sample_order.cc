#include "data/sample_order.h"

#include <glog/logging.h>

#include <algorithm>
#include <bit>

namespace lionet {
namespace {

// A bijection on numbers of 2 * half_bits bits: a balanced Feistel network. Its round function is
// the top of a multiply-xorshift-multiply hash, where every input bit counts.
uint64_t Permute(uint64_t number, int half_bits, uint64_t key) {
  // Halves of a few bits need more rounds than the four that wide ones would.
  constexpr int kRounds = 8;
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  uint64_t left = number >> half_bits;
  uint64_t right = number & ((uint64_t{1} << half_bits) - 1);
  for (int round = 0; round < kRounds; ++round) {
    key += kGoldenRatio;
    uint64_t hash = (key ^ right) * 0xBF58476D1CE4E5B9;
    hash = (hash ^ (hash >> 32)) * 0x94D049BB133111EB;
    left ^= hash >> (64 - half_bits);
    std::swap(left, right);
  }
  return left << half_bits | right;
}

}  // namespace

SampleOrder::SampleOrder(int64_t size, bool shuffle, int64_t random_skip, RandomStream random)
    : size_(size),
      shuffle_(shuffle),
      skip_(static_cast<int64_t>(random.Fork("skip").Bits(0) %
                                 (static_cast<uint64_t>(random_skip) + 1))),
      random_(random.Fork("shuffle")) {
  CHECK_GT(size, 0);
  CHECK_GE(random_skip, 0);
  skip_ %= size;
}

int64_t SampleOrder::RecordAt(int64_t position) const {
  const int64_t place = (position % size_ + skip_) % size_;
  if (!shuffle_) return place;
  // Cycle walking: permute a range that covers the records, until the result is one of them. The
  // range is at most 4 times too large, or 64 for a tiny set, since narrower halves mix badly.
  const auto size = static_cast<uint64_t>(size_);
  const int half_bits = std::max(3, (static_cast<int>(std::bit_width(size - 1)) + 1) / 2);
  const uint64_t key = random_.Bits(static_cast<uint64_t>(position / size_));
  uint64_t record = Permute(static_cast<uint64_t>(place), half_bits, key);
  while (record >= size) record = Permute(record, half_bits, key);
  return static_cast<int64_t>(record);
}

}  // namespace lionet
