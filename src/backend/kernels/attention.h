// What a vendor's fused attention needs besides the op's own tensors.
#pragma once

#include "backend/kernels/plan.h"

namespace lionet::kernels {

// Where the plan leaves each in the scratch, in bytes.
struct AttentionSetup {
  Plan plan;                   // With no launch if the attention has neither lengths nor dropout.
  uint64_t query_lengths = 0;  // int32 [N], all of them Tq
  uint64_t key_lengths = 0;    // int32 [N], from 1 to Tk
  uint64_t seed = 0;           // int64, a function of the counter and the stream
  uint64_t offset = 0;         // int64
};

// `signature` is that of an Attention or an AttentionGrad.
AttentionSetup PlanAttentionSetup(const Signature& signature, const DeviceLimits& limits);

}  // namespace lionet::kernels
