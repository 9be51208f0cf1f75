// The plans of tensor_product.cl.
#pragma once

#include <vector>

#include "backend/kernels/plan.h"

namespace lionet::kernels {

// For a chain whose first op is a product, a convolution or the gradient of its input. None unless
// the device is a Hopper GPU, and the matrices have 16-bit numbers in rows of whole multiples of 16
// bytes.
std::vector<Plan> PlanTensorProducts(const Chain& chain, const DeviceLimits& limits);

}  // namespace lionet::kernels
