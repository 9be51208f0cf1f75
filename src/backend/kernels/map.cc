// The plans of a Map, alone or with a Sum of one of its results.
#include <algorithm>

#include "backend/kernels/map_writer.h"
#include "backend/kernels/ops.h"
#include "base/arithmetic.h"
#include "runtime/chain.h"

namespace lionet::kernels {
namespace {

// The length of the Map's first input that is one row; or 1.
int64_t Columns(const PlacedMap& placed) {
  for (int input = 0; input < std::ssize(placed.inputs); ++input) {
    const TensorType& type = placed.inputs[input];
    if (type.dtype == DType::kInt32 || placed.map.slices.contains(input)) continue;
    if (const int64_t length = RowLength(type.shape, placed.map.shape)) return length;
  }
  return 1;
}

// The elements are so many `matrices`, each of which is summed down its columns.
void AddSums(const PlacedMap& placed, int64_t matrices, Planner& planner) {
  const int64_t columns = placed.map.columns;
  const int64_t rows = ElementCount(placed.map.shape) / (matrices * columns);
  Source source("reduce", {"random", "map", "reduce"});
  source.Define("TERMS", rows).Define("INNER", columns);
  const MapLoads loads = DefineMap(placed, {planner.Widest(columns), columns}, source);
  planner.set_implementation("map and reduce");
  // About 128 bytes in flight for each thread, as more would cost too many registers.
  const int unroll = std::max(1, 8 / std::max(1, loads.runs));
  AddReduction(source, {rows, matrices * columns, columns, placed.map.sums, unroll}, planner);
}

}  // namespace

void PlanOp(const op::Map& map, Planner& planner) {
  const PlacedMap placed(planner.signature());
  if (map.sums > 0) return AddSums(placed, 1, planner);
  const int64_t count = ElementCount(map.shape);
  const MapWalk walk = {planner.Width(8, count), Columns(placed)};
  Source source("map", {"random", "map"});
  int64_t period = int64_t{walk.width} * planner.GroupSize();
  int64_t repeats = 1;
  if (DefineMap(placed, walk, source).has_columns) {
    // As many as leave enough threads to fill the device.
    constexpr int64_t kThreadsAUnit = 384;
    const DeviceLimits& limits = planner.limits();
    repeats = std::clamp<int64_t>(count / walk.width / (kThreadsAUnit * limits.compute_units), 1,
                                  limits.is_gpu ? 4 : 2);
    period = RoundUp(period, walk.columns);
  }
  source.Define("COLUMNS", walk.columns).Define("PERIOD", period).Define("REPEATS", repeats);
  planner.AddElementwise(source, CeilDiv(count, period * repeats) * period, walk.width);
}

bool AddSummedMap(const Chain& chain, Planner& planner) {
  const auto* map = std::get_if<op::Map>(&chain.first.op);
  if (map == nullptr || map->sums > 0 || !std::holds_alternative<op::Sum>(chain.second.op)) {
    return false;
  }
  // A thread goes down a column, so a few columns would leave its neighbours far apart.
  constexpr int64_t kFewestColumns = 8;
  const Shape& terms = chain.second.inputs[0].shape;
  const bool along_rows = terms[2] == 1 && terms[0] >= planner.limits().compute_units;
  if (terms[2] < kFewestColumns && !along_rows) return false;
  PlacedMap placed(chain.first);
  const int summed = chain.results.at(0);
  if (!chain.kept.contains(summed)) placed.outputs[summed].reset();
  placed.outputs.emplace_back(chain.first.outputs.size());
  placed.map.expression.results.push_back(map->expression.results[summed]);
  placed.map.sums = 1;
  placed.map.columns = terms[2];
  along_rows ? AddRowSums(placed, terms[0], terms[1], planner) : AddSums(placed, terms[0], planner);
  return true;
}

}  // namespace lionet::kernels
