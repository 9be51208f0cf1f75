// The SIMD loops of a Map. Each writes `count` floats rounded up to whole vectors, so every element
// goes through the same instructions wherever it lies.
#pragma once

#include <cstdint>

#include "backend/cpu/axes.h"
#include "graph/expression.h"

namespace lionet::cpu {

// Element i is data[i & mask]: a mask of 0 repeats one vector.
struct Operand {
  const float* data = nullptr;
  std::ptrdiff_t mask = -1;
};

// `out` may be an operand. The operands that the operator does not have are not read.
using OperatorLoop = void (*)(const Operand& a, const Operand& b, const Operand& c, float* out,
                              int64_t count);

// For an operator that has operands.
OperatorLoop LoopOf(Operator op);

// outer(inner(a, b), c), or outer(c, inner(a, b)) if `inner_second`, each rounded on its own. Null
// unless both add, subtract or multiply: those take less time than a trip through memory.
OperatorLoop LoopOfPair(Operator outer, Operator inner, bool inner_second);

// Reads the positions [start, start + count) of a walk through `data`, which is int32 or float32.
// The last axis has stride 0 or 1. May write one vector more.
void Spread(const Axes& walk, const void* data, DType dtype, int64_t start, int64_t count,
            float* out);

// A Draw's element and sample numbers, as walks over the positions of the Map.
struct DrawWalks {
  Axes elements;
  Axes samples;
};

// The draws of the positions [start, start + count). `spare` is as long as `out`, and both may get
// one vector more.
void DrawUniform(const Draw& draw, const DrawWalks& walks, const uint32_t* counter, int64_t start,
                 int64_t count, float* spare, float* out);

}  // namespace lionet::cpu
