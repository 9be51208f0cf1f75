// A convolution, or the gradient of its weights, as a product with the matrix of its patches.
//
// cuDNN's fast kernels need rows of channels that are multiples of 16 bytes, which an image's 3 are
// not. Where windows do not overlap, as in a patch embedding, that matrix is no larger than the
// images.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "backend/cuda/family.h"
#include "backend/cuda/shared_kernels.h"

namespace lionet::cuda {

class Unfolded {
 public:
  // Nothing for any other op, and where the patches would take too much memory or time.
  static std::optional<Unfolded> Of(const Signature& convolution,
                                    const kernels::DeviceLimits& limits);

  const Signature& product() const { return product_; }
  // Those of the copies around it.
  const std::vector<kernels::Plan>& plans() const { return plans_; }
  std::unique_ptr<Kernel> Around(std::unique_ptr<Kernel> product, SharedKernels& shared) const;

 private:
  Signature product_;
  // That of the patches; then, if their rows are padded, that which pads the filters' likewise, or
  // cuts their gradient's back.
  std::vector<kernels::Plan> plans_;
};

}  // namespace lionet::cuda
