// NumPy's .npz: a zip archive of .npy files, stored or deflated, each named as its array is.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "data/input_stream.h"

namespace lionet {

// The array that `label_path` means in an archive of several.
inline constexpr const char* kLabelsArray = "labels";

// Whether the file starts as a zip archive does, whatever its name.
bool IsNpz(const std::filesystem::path& path);

// The names of its arrays, in the archive's order. Throws if it is damaged, or has none.
std::vector<std::string> NpzNames(const std::filesystem::path& path);

// The .npy file of the array of that name, or else of the only array. No size that the archive
// claims is used: the stream gives what unpacks, and throws at its end if the checksum differs.
InputStream OpenNpzArray(const std::filesystem::path& path, const std::string& name);

}  // namespace lionet
