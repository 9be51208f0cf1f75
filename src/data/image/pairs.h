// Which mask belongs to which image, by the names of their files.
#pragma once

#include <string>
#include <vector>

namespace lionet {

// What tells each file from the others: its path, less the extension and the prefix and suffix that
// all have. Numbers stay whole, so "img_007.jpg" and "7_mask.png" both come to "7".
std::vector<std::string> DistinctParts(std::vector<std::string> paths);

// Whether the file's own name has a word such as "mask" or "seg".
bool IsNamedAsMask(const std::string& path);

// For each image, the place of its one mask, or -1. Both are paths within their folders. Names are
// compared without their endings; failing that, without words such as "mask" too; then without
// their folders; and last by their DistinctParts.
std::vector<int> PairByName(const std::vector<std::string>& images,
                            const std::vector<std::string>& masks);

}  // namespace lionet
