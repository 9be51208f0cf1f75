// A pointer into a tensor that may be stored in 16 bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace lionet::cpu {

// The numbers are bfloat16 if they are narrow. Otherwise they are float32, or other words of 32
// bits that are only being moved.
class Numbers {
 public:
  Numbers() = default;
  Numbers(const void* data, bool narrow)
      : data_(static_cast<std::byte*>(const_cast<void*>(data))), shift_(narrow ? 1 : 2) {}
  Numbers(const float* data) : Numbers(data, false) {}  // NOLINT(google-explicit-constructor)

  explicit operator bool() const { return data_ != nullptr; }
  bool narrow() const { return shift_ == 1; }
  std::byte* data() const { return data_; }
  float* floats() const { return reinterpret_cast<float*>(data_); }
  Bfloat16* halves() const { return reinterpret_cast<Bfloat16*>(data_); }

  int64_t Bytes(int64_t count) const { return count << shift_; }

  Numbers& operator+=(int64_t count) {
    data_ += Bytes(count);
    return *this;
  }
  Numbers operator+(int64_t count) const { return Numbers(*this) += count; }
  float operator[](int64_t i) const {
    return narrow() ? static_cast<float>(halves()[i]) : floats()[i];
  }

  // Calls `use` with a plain pointer, for a loop that is too tight to ask for the type each time.
  template <typename Use>
  [[gnu::always_inline]] void Visit(const Use& use) const {
    narrow() ? use(halves()) : use(floats());
  }

 private:
  std::byte* data_ = nullptr;
  int shift_ = 2;
};

}  // namespace lionet::cpu
