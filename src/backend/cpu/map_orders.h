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

// A Map's places. The first are its instructions' values, where loads, constants and draws are put
// beforehand. Then come its results, and then the sources of the loads that the orders widen.
struct Places {
  explicit Places(const op::Map& map)
      : values(static_cast<int>(map.expression.code.size())),
        results(static_cast<int>(map.expression.results.size())),
        narrow(values + results + values) {}

  int Result(int result) const { return values + result; }
  int Source(int value) const { return values + results + value; }

  int values;
  int results;
  std::vector<bool> narrow;  // Which places hold bfloat16: some results, and the sources in use.
};

// One list for each Varies. `varies` is that of each instruction.
std::array<std::vector<Order>, 3> WriteOrders(const op::Map& map, const std::vector<Varies>& varies,
                                              const Places& places);

}  // namespace lionet::cpu
