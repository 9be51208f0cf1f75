// Other tools' files, and failed downloads, that are given where a checkpoint is expected.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace lionet {

// Whether a file with these first bytes is an ONNX model.
bool StartsAsOnnx(std::string_view start);

// What the file or folder is by its content, and what to do about it, in words that follow its
// name: "is a GGUF file, and ...". Nothing if it is of no known kind.
std::optional<std::string> DescribeForeignWeights(const std::filesystem::path& path);

}  // namespace lionet
