// Where a memory plan puts a value.
#pragma once

#include <cstdint>

namespace lionet {

struct Address {
  enum class Space { kBlock, kArena, kConstants };
  Space space = Space::kArena;
  int index = 0;  // Which block or arena.
  uint64_t offset = 0;
};

}  // namespace lionet
