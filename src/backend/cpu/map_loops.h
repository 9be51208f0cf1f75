// The SIMD loops of a Map. Each writes `count` floats rounded up, so every element goes through the
// same instructions wherever it lies.
//
// Arithmetic runs on a small machine whose accumulator is half of the vector registers. So a chain
// of operators stores nothing on its way, and choosing each is paid for once in many vectors.
#pragma once

#include <cstdint>
#include <span>

#include "backend/cpu/axes.h"
#include "backend/cpu/numbers.h"
#include "graph/expression.h"

namespace lionet::cpu {

// The floats of a place.
inline constexpr int64_t kTile = 256;

// What an order does with the accumulator x and its places a and b.
enum class Form {
  kRead,    // x = a
  kWrite,   // a = x
  kAddTo,   // a += x
  kWiden,   // x = a, where a holds bfloat16
  kNarrow,  // a = x, likewise
  kFirst,   // x = op(x, a, b)
  kSecond,  // x = op(a, x, b), for an operator whose operands do not commute
  kApart    // b = op(a), for a costly operator; x is lost
};

struct Order {
  Form form = Form::kRead;
  Operator op = Operator::kLoad;
  int a = 0;
  int b = 0;
};

// These need the registers for themselves.
constexpr bool IsCostly(Operator op) { return op >= Operator::kFloor && op <= Operator::kSigmoid; }

// On the first `count` floats of the places, and perhaps on the rest.
void RunOrders(std::span<const Order> orders, float* const* places, int64_t count);

// Reads the positions [start, start + count) of a walk through `data`, as floats.
// The last axis has stride 0 or 1. May write one vector more.
void Spread(const Axes& walk, Numbers data, DType dtype, int64_t start, int64_t count, float* out);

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
