// The small straight-line program that an element-wise op runs on each element.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "lionet/shape.h"

namespace lionet {

// a, b and c are the operands. Arithmetic is float32, rounded after each operator and never
// contracted into a fused multiply-add, so fusing expressions does not change their bits.
enum class Operator {
  kLoad,      // The element of input `index`; an int32 is converted.
  kConstant,  // `constant`
  kUniform,   // The draw `draws[index]`, in [0, 1).
  kNegate,
  kAbs,
  kFloor,
  kTruncate,  // a towards 0, within [kLeastInteger, kGreatestInteger]; the least for a NaN; never
              // -0
  kSqrt,
  kExp,
  kLog,
  kLog1p,  // log(1 + a), exact for small a too
  kErf,
  kCos,  // |a| <= 2 pi
  kTanh,
  kSigmoid,  // 1 / (1 + exp(-a))
  kRelu,     // a < 0 ? 0 : a, so a NaN passes
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMin,      // b < a ? b : a, so a NaN in a passes
  kMax,      // b > a ? b : a, likewise
  kGreater,  // a > b ? 1 : 0
  kEqual,    // a == b ? 1 : 0
  kSelect,   // a != 0 ? b : c
};

// The range of the floats that an int32 holds.
inline constexpr float kLeastInteger = -0x1p31F;
inline constexpr float kGreatestInteger = 0x1p31F - 128;

// How many of an instruction's operands the operator reads.
constexpr int Arity(Operator op) {
  if (op <= Operator::kUniform) return 0;
  if (op <= Operator::kRelu) return 1;
  return op == Operator::kSelect ? 3 : 2;
}

struct Instruction {
  Operator op = Operator::kConstant;
  std::array<int, 3> operands = {};  // Positions of earlier instructions.
  int index = 0;
  float constant = 0;

  bool operator==(const Instruction&) const = default;
};

// One random number an element. Input `counter` is the int32 triple (k0, k1, first_sample), which
// changes each step and is exempt from broadcasting. For the element at coordinates i, with all
// sums modulo 2^32:
//   sample  = first_sample + sample_offset + i[sample_axis]
//   element = element_offset + sum over the axes of i[axis] * element_strides[axis]
//   draw    = UnitInterval(Threefry((k1 << 32 | k0) ^ stream, element, sample)[0])
// The strides and offsets give an element its place in the whole tensor in N,C,H,W order, whatever
// the layout or share of the tensor at hand. element_strides[sample_axis] is 0.
struct Draw {
  int counter = 0;
  uint64_t stream = 0;
  int sample_axis = 0;
  uint32_t sample_offset = 0;
  uint32_t element_offset = 0;
  Shape element_strides;

  bool operator==(const Draw&) const = default;
};

struct Expression {
  std::vector<Instruction> code;
  std::vector<Draw> draws;
  std::vector<int> results;  // For each output, the position of the instruction that gives it.

  bool operator==(const Expression&) const = default;
};

}  // namespace lionet
