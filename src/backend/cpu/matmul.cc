// MatMul: our own blocked product, or OpenBLAS's where that does better.
#include "backend/cpu/openblas.h"
#include "backend/cpu/product.h"
#include "backend/cpu/routine.h"

namespace lionet::cpu {

Routine Plan(const op::MatMul& product, const Signature& signature, Team team) {
  const Shape& y = signature.outputs[0].shape;
  ProductShape shape{.batch = y.size() == 3 ? y[0] : 1, .m = y[y.size() - 2], .n = y.back()};
  shape.k = signature.inputs[0].elements() / shape.batch / shape.m;
  // A product with a vector reads its matrix once, so packing cannot pay. And on a processor that
  // we have no wide vectors for, OpenBLAS may have.
  if (shape.m == 1 || shape.n == 1 || SimdTarget().lanes < 8) {
    if (auto routine = PlanOpenBlas(product, shape, team)) return *routine;
  }
  const Product own(product, shape, team);
  const auto run = [own](const Arguments& arguments) {
    own.Run(Input(arguments, 0), Input(arguments, 1), Input(arguments, 2), Output(arguments, 0),
            Data(arguments.scratch));
  };
  return {run, own.scratch_floats(), SimdTarget().name + " GEMM"};
}

}  // namespace lionet::cpu
