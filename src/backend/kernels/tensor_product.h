// The plans of tensor_product.cl, and the products that convolutions come down to.
#pragma once

#include <optional>
#include <vector>

#include "backend/kernels/plan.h"

namespace lionet::kernels {

// The MatMul that does the same on the same memory: the op itself, or that of a convolution in
// which each pixel reads only the pixel at its own place, in any of its three directions.
std::optional<Signature> ProductOf(const Signature& signature);

// For a chain whose first op is a product, a convolution or the gradient of its input. None unless
// the device is a Hopper GPU, and the matrices have 16-bit numbers in rows of whole multiples of 16
// bytes.
std::vector<Plan> PlanTensorProducts(const Chain& chain, const DeviceLimits& limits);

}  // namespace lionet::kernels
