// Products of matrices, blocked for the caches and shared among a team.
#pragma once

#include <cstdint>
#include <memory>

#include "backend/cpu/patches.h"
#include "backend/cpu/routine.h"

namespace lionet::cpu {

// `batch` products of [m, k] and [k, n].
struct ProductShape {
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
};

// The matrices, as they are stored, that are not dense. Each row of y is a single run.
struct ProductPatches {
  std::shared_ptr<const Patches> a = {};
  std::shared_ptr<const Patches> b = {};
  std::shared_ptr<const Patches> y = {};
};

// Whether the third input has y's own shape, and so is no bias.
inline bool HasAddend(const Signature& signature) {
  return signature.inputs.size() == 3 && signature.inputs[2].shape == signature.outputs[0].shape;
}

// y = a b + a bias or an addend, as op::MatMul says. The signature, which may be a convolution's,
// gives their types. An element's bits do not depend on the number of threads.
Routine PlanProduct(const op::MatMul& product, const ProductShape& shape,
                    const ProductPatches& patches, const Signature& signature, Team team);

}  // namespace lionet::cpu
