// The instruction sets that the SIMD loops are compiled for. Include this before any of Highway.
//
// A file with SIMD loops includes itself once a target, through hwy/foreach_target.h; what stands
// under HWY_ONCE is compiled once and calls the best target that the processor has.
#pragma once

// Left are AVX-512, AVX2, NEON and the compiler's baseline. Better targets have lower bits, and
// those below AVX3 add nothing for float32. SVE's vectors cannot be elements of arrays.
#define HWY_DISABLED_TARGETS                                                                 \
  ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | \
   HWY_RVV)

#include <hwy/targets.h>
