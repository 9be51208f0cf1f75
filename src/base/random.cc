#include "lionet/random.h"

#include <xxhash.h>

#include <cmath>
#include <numbers>

namespace lionet {

RandomStream RandomStream::Fork(std::string_view name) const {
  return RandomStream(XXH64(name.data(), name.size(), key_));
}

// Box-Muller on the two words of one draw; 1 - u keeps the logarithm finite.
float RandomStream::Normal(uint64_t index) const {
  const uint64_t bits = Bits(index);
  const float radius = std::sqrt(-2 * std::log(1 - UnitInterval(static_cast<uint32_t>(bits))));
  const float turn = UnitInterval(static_cast<uint32_t>(bits >> 32));
  return radius * std::cos(2 * std::numbers::pi_v<float> * turn);
}

}  // namespace lionet
