// The files of a text input. Its `path` and each `more_path` is a file, a folder or a pattern.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "job/job.h"

namespace lionet {

using Paths = std::vector<std::filesystem::path>;

// The files of all the store's paths, each once. A relative path starts at the working directory
// or else at `beside`. A folder gives its files at any depth that are not hidden, and whose names
// end as the store's kind of data does. Those and a pattern's come sorted. Throws, after `where`,
// if a path gives no file.
Paths DataFiles(const StoreProto& store, const std::filesystem::path& beside,
                const std::string& where);
Paths DataFiles(const Job& job, const LayerProto& layer);

uint64_t TotalBytes(const Paths& files);
// A hash of all their blocks or, if they are large, of evenly spaced ones.
uint64_t HashFiles(const Paths& files);

}  // namespace lionet
