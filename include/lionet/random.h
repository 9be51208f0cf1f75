// Counter-based random numbers: a draw is a pure function of its key and its place, so it is the
// same whichever process, thread or device asks.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace lionet {

// Threefry-2x32 with 20 rounds (Salmon et al., SC 2011). It needs only 32-bit adds, rotations and
// xors, which every SIMD unit and GPU has. The key's low word is k0.
constexpr std::array<uint32_t, 2> Threefry(uint64_t key, uint32_t x0, uint32_t x1) {
  constexpr std::array<int, 8> kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const auto k0 = static_cast<uint32_t>(key);
  const auto k1 = static_cast<uint32_t>(key >> 32);
  const std::array<uint32_t, 3> keys = {k0, k1, k0 ^ k1 ^ 0x1BD11BDA};
  x0 += k0;
  x1 += k1;
#pragma GCC unroll 5
  for (uint32_t group = 0; group < 5; ++group) {
#pragma GCC unroll 4
    for (uint32_t round = 0; round < 4; ++round) {
      x0 += x1;
      x1 = std::rotl(x1, kRotations[group % 2 * 4 + round]) ^ x0;
    }
    x0 += keys[(group + 1) % 3];
    x1 += keys[(group + 2) % 3] + group + 1;
  }
  return {x0, x1};
}

// The top 24 bits as a float in [0, 1).
constexpr float UnitInterval(uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; }

// A key, and the draws that follow from it. `RandomStream(seed).Fork("init").Fork(name)` is
// independent of every other chain of forks.
class RandomStream {
 public:
  explicit RandomStream(uint64_t seed) : key_(seed) {}

  RandomStream Fork(std::string_view name) const;
  RandomStream Fork(uint64_t number) const { return RandomStream(Bits(number)); }

  uint64_t key() const { return key_; }

  uint64_t Bits(uint64_t index) const {
    const auto words =
        Threefry(key_, static_cast<uint32_t>(index), static_cast<uint32_t>(index >> 32));
    return uint64_t{words[1]} << 32 | words[0];
  }
  // Uniform on [0, 1).
  float Uniform(uint64_t index) const { return UnitInterval(static_cast<uint32_t>(Bits(index))); }
  // Normal with mean 0 and variance 1.
  float Normal(uint64_t index) const;

 private:
  uint64_t key_;
};

}  // namespace lionet
