// What a vendor's fused attention needs besides the op's own tensors.
#pragma once

#include "backend/kernels/plan.h"
#include "base/arithmetic.h"

namespace lionet::kernels {

// Where the plan leaves each in the scratch, in bytes.
struct AttentionSetup {
  Plan plan;  // With no launch if the attention has no lengths, segments or dropout.
  uint64_t query_lengths = 0;  // int32 [N], all of them Tq
  uint64_t key_lengths = 0;    // int32 [N], from 1 to Tk
  uint64_t seed = 0;           // int64, a function of the counter and the stream
  uint64_t offset = 0;         // int64
  // [N, T, BiasPitch(T)] of q's type, added to the scores: 0 where the query and the key are in one
  // segment, and elsewhere so low that the key gets no weight.
  uint64_t bias = 0;
};

// Each row of the bias is whole units of 16 bytes.
inline int64_t BiasPitch(int64_t keys) { return RoundUp(keys, 8); }

// `signature` is that of an Attention or an AttentionGrad.
AttentionSetup PlanAttentionSetup(const Signature& signature, const DeviceLimits& limits);

}  // namespace lionet::kernels
