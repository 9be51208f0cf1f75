// The kernels that one library offers for one signature.
#pragma once

#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "runtime/backend.h"

namespace lionet::cuda {

// Builds a kernel, or returns null if the library turns out to refuse it.
using Candidate = std::function<std::unique_ptr<Kernel>()>;

// Lists candidates, likeliest first; none if the library refuses the signature. Listing may load
// the library, so it is put off until it is needed.
using Family = std::function<std::vector<Candidate>()>;

// The settings of a convolution or of one of its gradients; null for any other op.
inline const op::Conv* ConvolutionOf(const Op& op) {
  if (const auto* grad = std::get_if<op::ConvGradInput>(&op)) return &grad->conv;
  if (const auto* grad = std::get_if<op::ConvGradWeight>(&op)) return &grad->conv;
  return std::get_if<op::Conv>(&op);
}

// Of a product, a convolution or an attention.
inline bool IsNarrow(const Signature& signature) {
  return lionet::IsNarrow(signature.inputs[0].dtype);
}

}  // namespace lionet::cuda
