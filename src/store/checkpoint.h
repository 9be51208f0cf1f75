// Checkpoints: named float32 tensors in a safetensors file, or in SINGA's own format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "lionet/shape.h"

namespace lionet {

struct StoredTensor {
  Shape shape;
  std::vector<float> values;
};

struct Checkpoint {
  // Parameters under their names in the job; all else under names that start with "state/".
  std::map<std::string, StoredTensor> tensors;
  // Empty for SINGA's files. The format version and the checksums are not shown here.
  std::map<std::string, std::string> metadata;
};

// Adds the format version and checksums. The file is whole and on disk before it has its name.
void WriteCheckpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);

// Reads safetensors, Lionet's or another tool's, or SINGA's BlobProtos, less each name's "0#".
// Throws, naming the file, if it is missing, cut short, corrupt or of a newer format. Of another
// tool's format, the error says what it is and how to convert it.
Checkpoint ReadCheckpoint(const std::filesystem::path& path);

// From the header alone, unchecked. Empty unless that can be read, and Lionet wrote it.
std::map<std::string, std::string> ReadCheckpointMetadata(const std::filesystem::path& path);

}  // namespace lionet
