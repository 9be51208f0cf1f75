#include "backend/kernels/plan.h"

#include "backend/kernels/ops.h"

namespace lionet::kernels {

Plan MakePlan(const Signature& signature, const DeviceLimits& limits) {
  Planner planner(signature, limits);
  std::visit([&](const auto& settings) { PlanOp(settings, planner); }, signature.op);
  return planner.plan();
}

}  // namespace lionet::kernels
