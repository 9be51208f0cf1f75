// The chains that small nets give rise to, and the check of a kernel that runs one.
#pragma once

#include <string>
#include <vector>

#include "runtime/chain.h"

namespace lionet {

// No size is a multiple of a tile's. `samples` multiplies the rows.
std::vector<Chain> ChainCases(Precision precision, int64_t samples);

// Such as "Conv+Moments".
std::string NameOf(const Chain& chain);

// On random inputs, against the same back end's kernels for the two ops.
void ExpectToMatchItsOps(Backend& backend, const Chain& chain, Kernel& fused);

}  // namespace lionet
