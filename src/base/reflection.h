// Places beyond the ends of an axis, as NumPy's "reflect" pads it: ... 2 1 | 0 1 2 3 | 2 1 ...
#pragma once

#include <cstdint>
#include <cstdlib>

namespace lionet {

inline int64_t Reflected(int64_t place, int64_t size) {
  const int64_t last = size - 1;
  return last == 0 ? 0 : last - std::abs(last - std::abs(place) % (2 * last));
}

}  // namespace lionet
