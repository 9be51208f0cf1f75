// Attention as a net under `unroll_len` calls it.
#pragma once

#include <vector>

#include "lionet/value.h"

namespace lionet {

// qkv [T, N, 3 H, D] -> [T, N, H, D].
inline Value AttendOverTime(Value qkv, const AttentionOptions& options = {}) {
  const std::vector<Value> parts = Split(Transpose(qkv, {1, 0, 2, 3}), 2, 3);
  return Transpose(Attention(parts[0], parts[1], parts[2], options), {1, 0, 2, 3});
}

}  // namespace lionet
