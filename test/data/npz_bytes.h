// A .npz in memory, for tests and as a seed for fuzzing.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <map>
#include <string>

namespace lionet {

// The archive of these .npy files, by their arrays' names. Each is below 64 KiB.
inline std::string NpzBytes(const std::map<std::string, std::string>& arrays, bool deflated) {
  const auto little = [](uint64_t number, int bytes) {
    std::string text;
    for (int i = 0; i < bytes; ++i) text += static_cast<char>(number >> 8 * i);
    return text;
  };
  std::string entries;
  std::string directory;
  for (const auto& [array, npy] : arrays) {
    const std::string name = array + ".npy";
    // A deflate stream of one last, literal block.
    const std::string body =
        deflated ? "\1" + little(npy.size(), 2) + little(~npy.size(), 2) + npy : npy;
    const uLong checksum =
        crc32(0, reinterpret_cast<const Bytef*>(npy.data()), static_cast<uInt>(npy.size()));
    // The version and flags, the method, the time, the checksum, both sizes and the name's length.
    const std::string fields = little(20, 4) + little(deflated ? 8 : 0, 2) + little(0, 4) +
                               little(checksum, 4) + little(body.size(), 4) +
                               little(npy.size(), 4) + little(name.size(), 4);
    directory += "PK\1\2" + little(20, 2) + fields + std::string(10, '\0') +
                 little(entries.size(), 4) + name;
    entries += "PK\3\4" + fields + name + body;
  }
  return entries + directory + "PK\5\6" + little(0, 4) + little(arrays.size(), 2) +
         little(arrays.size(), 2) + little(directory.size(), 4) + little(entries.size(), 4) +
         little(0, 2);
}

}  // namespace lionet
