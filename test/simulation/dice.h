// A simulation's one source of chance. The standard distributions differ between libraries, and a
// seed is to mean the same schedule everywhere.
#pragma once

#include <cmath>
#include <cstdint>
#include <random>

namespace lionet {

class Dice {
 public:
  explicit Dice(uint64_t seed) : bits_(seed) {}

  int64_t Below(int64_t end) { return static_cast<int64_t>(bits_() % end); }
  bool OneIn(int64_t count) { return Below(count) == 0; }
  double UpTo(double most) { return most * std::ldexp(static_cast<double>(bits_() >> 11), -53); }
  // Between `most` and `most` / 2^halvings, with each octave as likely as any other.
  double Scale(double most, int halvings) {
    const int exponent = -1 - static_cast<int>(Below(halvings));
    return std::ldexp(most + UpTo(most), exponent);
  }

 private:
  std::mt19937_64 bits_;
};

}  // namespace lionet
