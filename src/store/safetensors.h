// The safetensors format: the header's length in 8 little-endian bytes, a JSON header that gives
// each tensor's type, shape and byte range, and then the tensors' bytes with no gaps.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "store/checkpoint.h"

namespace lionet {

// Whether it is a plain file that begins as such a file does.
bool IsSafetensors(const std::filesystem::path& path);

// Reads only the header, and leaves out tensors with no elements. Throws BadInput with a message
// that follows the file's name: "is cut short: ...".
TensorSource OpenSafetensors(const std::shared_ptr<const File>& file, uint64_t file_bytes);

// The bytes that come before the values. It sets each tensor's offset, and those of one type lie in
// the order of their names. `path` is for messages.
std::string SafetensorsHeader(const std::filesystem::path& path, TensorSource& contents);

// Writes atomically. Names and metadata must be valid UTF-8.
void WriteSafetensors(const std::filesystem::path& path,
                      const std::map<std::string, StoredTensor>& tensors, const Metadata& metadata);

}  // namespace lionet
