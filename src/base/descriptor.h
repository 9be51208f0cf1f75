// An open file descriptor, which is closed with its owner.
#pragma once

#include <unistd.h>

#include <utility>

namespace lionet {

class Descriptor {
 public:
  // Below 0 it owns nothing, so a system call's result can be taken as it is.
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

}  // namespace lionet
