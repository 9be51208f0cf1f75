// Writes an element-wise expression as the macros of map.cl, for a kernel of its own or as a part
// of another op's.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/kernels/planner.h"

namespace lionet::kernels {

// A Map, and where its tensors are among its kernel's.
struct PlacedMap {
  // The Map of `signature`, whose inputs and outputs follow so many others.
  explicit PlacedMap(const Signature& signature, int inputs_before = 0, int outputs_before = 0);

  op::Map map;
  std::vector<TensorType> inputs;
  int first_input = 0;
  std::vector<std::optional<int>> outputs;  // By result. One that has none is not written.
};

// How the kernel goes over the elements.
struct MapWalk {
  int width = 1;
  // A thread stays in the same columns of rows of this length. An input that is one such row is
  // loaded apart from the others.
  int64_t columns = 1;
  // The inputs that the kernel has in registers, each as the text of its number for `lane`.
  std::map<int, std::string> held = {};
};

// What a thread loads for one run.
struct MapLoads {
  int runs = 0;
  bool has_columns = false;
};

MapLoads DefineMap(const PlacedMap& placed, const MapWalk& walk, Source& source);

// The length of the rows along which this input is broadcast, or 0 if it is not one such row.
int64_t RowLength(const Shape& input, const Shape& whole);

// Whether the last bits of what QUICK computes in map.cl decide a whole number or an equality.
bool NeedsExactRounding(const Expression& expression);

}  // namespace lionet::kernels
