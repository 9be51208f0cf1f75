#include "backend/kernels/plan.h"

#include "backend/kernels/ops.h"
#include "base/fail.h"

namespace lionet::kernels {

template <typename Other>
void PlanOp(const Other& /*op*/, Planner& /*planner*/) {
  throw BadInput("this device has no kernel for {}", Other::kName);
}

Plan MakePlan(const Signature& signature, const DeviceLimits& limits) {
  Planner planner(signature, limits);
  std::visit([&](const auto& settings) { PlanOp(settings, planner); }, signature.op);
  return planner.plan();
}

}  // namespace lionet::kernels
