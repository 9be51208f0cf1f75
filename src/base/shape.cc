#include "lionet/shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/dtype.h"
#include "base/fail.h"

namespace lionet {

int64_t ElementCount(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 1) throw BadInput("the shape {} has a size below 1", ToString(shape));
    if (size > kMaxElements / count) {
      throw BadInput("the shape {} is past the limit of 2^40 elements", ToString(shape));
    }
    count *= size;
  }
  return count;
}

std::string ToString(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

uint64_t TensorType::bytes() const { return InfoOf(dtype).Bytes(elements()); }

}  // namespace lionet
