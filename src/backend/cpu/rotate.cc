// Rotate, a head at a time.
#include "backend/cpu/routine.h"

namespace lionet::cpu {

Routine Plan(const op::Rotate& rotate, const Signature& signature, Team team) {
  const float sign = rotate.backwards ? -1 : 1;
  return {[=, shape = signature.inputs[0].shape](const Arguments& arguments) {
    const int64_t half = shape[3] / 2;
    team.For(shape[0] * shape[1] * shape[2], 2 * shape[3], [&](Share heads) {
      for (int64_t head = heads.begin; head < heads.end; ++head) {
        const int64_t step = head / shape[2] % shape[1];
        const float* x = Input(arguments, 0) + head * shape[3];
        const float* cosines = Input(arguments, 1) + step * half;
        const float* sines = Input(arguments, 2) + step * half;
        float* y = Output(arguments, 0) + head * shape[3];
#pragma omp simd
        for (int64_t i = 0; i < half; ++i) {
          const float sine = sign * sines[i];
          y[i] = x[i] * cosines[i] - x[i + half] * sine;
          y[i + half] = x[i + half] * cosines[i] + x[i] * sine;
        }
      }
    });
  }};
}

}  // namespace lionet::cpu
