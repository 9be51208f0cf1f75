// The kernels that one library offers for one signature.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backend/kernels/convolution.h"
#include "base/dtype.h"
#include "runtime/backend.h"

namespace lionet::cuda {

// Builds a kernel, or returns null if the library turns out to refuse it.
using Candidate = std::function<std::unique_ptr<Kernel>()>;

// Lists candidates, likeliest first; none if the library refuses the signature. Listing may load
// the library, so it is put off until it is needed.
using Family = std::function<std::vector<Candidate>()>;

using kernels::ConvolutionOf;

// Of a product, a convolution or an attention.
inline bool IsNarrow(const Signature& signature) {
  return lionet::IsNarrow(signature.inputs[0].dtype);
}

}  // namespace lionet::cuda
