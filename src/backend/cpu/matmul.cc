// MatMul: our own blocked product, or OpenBLAS's where that does better.
#include "backend/cpu/openblas.h"
#include "backend/cpu/panel.h"
#include "backend/cpu/product.h"
#include "backend/cpu/routine.h"

namespace lionet::cpu {

Routine Plan(const op::MatMul& product, const Signature& signature, Team team) {
  const Shape& y = signature.outputs[0].shape;
  ProductShape shape{.batch = y.size() == 3 ? y[0] : 1, .m = y[y.size() - 2], .n = y.back()};
  shape.k = signature.inputs[0].elements() / shape.batch / shape.m;
  // A single column would fill one lane of our tiles. And on a processor that we have no wide
  // vectors for, OpenBLAS may have.
  if (shape.m > 1 && (shape.n == 1 || SimdTarget().lanes < 8) && !HasAddend(signature) &&
      !Types(signature).any_narrow()) {
    if (auto routine = PlanOpenBlas(product, shape, team)) return *routine;
  }
  return PlanProduct(product, shape, {}, signature, team);
}

}  // namespace lionet::cpu
