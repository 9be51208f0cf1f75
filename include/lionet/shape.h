// The shape and element type of a dense, row-major tensor.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lionet {

// Outermost axis first. Every size is at least 1; no axes at all is a scalar.
using Shape = std::vector<int64_t>;

// The product of the sizes. Throws if a size is below 1 or the product is past kMaxElements.
int64_t ElementCount(const Shape& shape);
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

// "64x1x28x28".
std::string ToString(const Shape& shape);

// Layers only ever see the first two: the others are chosen later, by passes over the graph.
enum class DType { kFloat32, kInt32, kBfloat16, kFourBit, kFloat16 };

struct TensorType {
  Shape shape;
  DType dtype = DType::kFloat32;

  int64_t elements() const { return ElementCount(shape); }
  uint64_t bytes() const;
  bool operator==(const TensorType&) const = default;
};

}  // namespace lionet
