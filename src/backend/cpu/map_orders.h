// Turns a Map's expression into orders for the machine of map_loops.h.
#pragma once

#include <array>
#include <vector>

#include "backend/cpu/map_loops.h"
#include "graph/op.h"

namespace lionet::cpu {

// How much of a value there is to compute. The first two are computed before the tiles.
enum class Varies {
  kNever,     // One tile: constants, one-element inputs, and all that follows from them.
  kInPeriod,  // One period, and a tile more: an input such as [1, C].
  kAlways
};

// `varies` is that of each instruction. The orders, one list for each Varies, find instruction i's
// value in place i, where loads, constants and draws have been put beforehand. They leave result i
// in the place that many after the last instruction's.
std::array<std::vector<Order>, 3> WriteOrders(const op::Map& map,
                                              const std::vector<Varies>& varies);

}  // namespace lionet::cpu
