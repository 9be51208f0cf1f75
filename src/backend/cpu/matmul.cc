// MatMul: our own blocked product, or OpenBLAS's where that does better.
#include "backend/cpu/openblas.h"
#include "backend/cpu/panel.h"
#include "backend/cpu/product.h"
#include "backend/cpu/routine.h"

namespace lionet::cpu {
namespace {

// y may lie where the addend does, so the product goes to the scratch first.
Routine WithAddend(const op::MatMul& product, Signature signature, Team team) {
  signature.inputs.pop_back();
  Routine routine = Plan(product, signature, team);
  const int64_t count = signature.outputs[0].elements();
  const auto start = RoundUp<int64_t>(routine.scratch_floats, kGrain);
  routine.scratch_floats = start + count;
  routine.run = [multiply = routine.run, team, start, count](const Arguments& arguments) {
    const Buffer terms = arguments.scratch.View(start * sizeof(float), count * sizeof(float));
    multiply({{arguments.inputs[0], arguments.inputs[1]}, {terms}, arguments.scratch});
    team.For(count, 1, [&](Share share) {
      float* const sums = Data<float>(terms) + share.begin;
      AddTo(Input(arguments, 2) + share.begin, share.size(), sums);
      std::copy_n(sums, share.size(), Output(arguments, 0) + share.begin);
    });
  };
  return routine;
}

}  // namespace

Routine Plan(const op::MatMul& product, const Signature& signature, Team team) {
  const Shape& y = signature.outputs[0].shape;
  if (signature.inputs.size() == 3 && signature.inputs[2].shape == y) {
    return WithAddend(product, signature, team);
  }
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
