// The plan of Solve: solve.cl.
#include <algorithm>

#include "backend/kernels/ops.h"
#include "base/arithmetic.h"

namespace lionet::kernels {

void PlanOp(const op::Solve& solve, Planner& planner) {
  const int64_t count = planner.output(0)[0];
  const int64_t size = planner.output(0)[1];
  const int64_t columns = planner.output(0)[2];
  const auto threads_for = [&](int64_t elements) {
    const int64_t most = planner.GroupSize(sizeof(float) + sizeof(int32_t));
    return static_cast<int>(std::min(most, CeilPowerOfTwo(elements)));
  };

  constexpr int64_t kMostColumns = 16;
  const int64_t tile = std::min(columns, kMostColumns);
  Source substitute("substitute", {"solve"});
  substitute.Define("SIZE", size).Define("COLUMNS", columns).Define("TILE", tile);
  substitute.Input("sides", 1).Output("solutions", 0);
  if (solve.form == op::Solve::kGeneral) {
    const int64_t factors = planner.ReserveScratch(count * size * size);
    const int64_t orders = planner.ReserveScratch(count * size);
    planner.AddGroups(Source("factor", {"solve"})
                          .Define("SIZE", size)
                          .DefineFloat("LEAST_PIVOT", op::Solve::kLeastPivot)
                          .Input("matrices", 0)
                          .Scratch("factors", factors)
                          .Scratch("orders", orders),
                      count, threads_for(size * size));
    substitute.Define("FACTORED").Scratch("matrices", factors).Scratch("orders", orders);
  } else {
    substitute.Define("UPPER", solve.form == op::Solve::kUpper ? 1 : 0)
        .Define("UNIT_DIAGONAL", solve.unit_diagonal ? 1 : 0)
        .Input("matrices", 0);
  }
  planner.AddGroups(substitute, count * CeilDiv(columns, tile), threads_for(size * tile));
}

}  // namespace lionet::kernels
