// Writing SINGA's kvfile, which is nothing but its entries, end to end.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lionet {

// The key and the value, each after its length in 8 little-endian bytes.
inline std::string KvfileEntry(std::string_view key, std::string_view value) {
  std::string entry;
  for (const std::string_view part : {key, value}) {
    const uint64_t size = part.size();
    for (int shift = 0; shift < 64; shift += 8) entry += static_cast<char>(size >> shift);
    entry += part;
  }
  return entry;
}

}  // namespace lionet
