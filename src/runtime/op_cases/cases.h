// One table of ops with their inputs, which covers every op and mode. The tests run it against
// float64 loops, and `lionet selftest` runs it on a device against the CPU.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace lionet {

// A tensor on the host. A double holds any float32 or int32 exactly.
struct HostTensor {
  TensorType type;
  std::vector<double> values;
};

// An input whose values are made only when they are needed.
struct CaseInput {
  TensorType type;
  std::function<double(int64_t index)> value;  // A pure function.
};

// Floats that are uniform on [low, high).
CaseInput UniformInput(const Shape& shape, uint64_t seed, double low = -1, double high = 1);
// Whole numbers that are uniform on [low, high).
CaseInput WholeInput(const TensorType& type, uint64_t seed, int64_t low, int64_t high);

struct OpCase {
  std::string name;  // Letters, digits and underscores; unique among the cases of its op.
  Op op;
  std::vector<CaseInput> inputs;
  // Every input and output lies this many bytes, a multiple of 4, past an aligned address.
  uint64_t offset = 0;
  // Small enough for an interpreter. The tiny cases alone cover every op and mode.
  bool tiny = false;
  // For a Map: output -> the input whose buffer it overwrites.
  std::map<int, int> in_place = {};

  // "Conv depthwise".
  std::string Title() const;
  Signature MakeSignature() const;
  std::vector<HostTensor> MakeInputs() const;
};

// In the order of the alternatives of Op.
const std::vector<OpCase>& OpCases();

}  // namespace lionet
