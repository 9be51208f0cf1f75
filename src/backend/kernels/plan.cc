#include "backend/kernels/plan.h"

#include "backend/kernels/depthwise_tiles.h"
#include "backend/kernels/ops.h"
#include "backend/kernels/tensor_product.h"
#include "runtime/chain.h"

namespace lionet::kernels {

Plan MakePlan(const Signature& signature, const DeviceLimits& limits) {
  Planner planner(signature, limits);
  std::visit([&](const auto& settings) { PlanOp(settings, planner); }, signature.op);
  return planner.plan();
}

std::vector<Plan> MakePlans(const Chain& chain, const DeviceLimits& limits) {
  const Signature whole = chain.Whole();
  Planner planner(whole, limits);
  const bool is_planned = AddDepthwiseChain(chain, planner) || AddRowChain(chain, planner) ||
                          AddSummedMap(chain, planner);
  return is_planned ? std::vector{planner.plan()} : PlanTensorProducts(chain, limits);
}

}  // namespace lionet::kernels
