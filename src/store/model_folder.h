// A model's folder as Hugging Face's libraries write it: settings in JSON files, and the weights in
// one safetensors file or in shards that an index lists.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "store/tensor_source.h"

namespace lionet {

inline constexpr const char* kModelWeightsFile = "model.safetensors";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
// A language model's output matrix. A tied model may store its embedding again under this name.
inline constexpr const char* kHeadWeights = "lm_head.weight";

// Throws, naming the file, unless it holds one JSON object.
nlohmann::json ReadJsonObject(const std::filesystem::path& path);

// Whether it has the weights of a model or of an adapter.
bool IsModelFolder(const std::filesystem::path& path);
// The tensors of all its shards, scanned.
TensorSource OpenModelFolder(const std::filesystem::path& folder);

// The name that a family's blocks give a stored tensor, if that `is_known`. The file may be of the
// model without its head, inside PEFT's wrapper, beside a model of images, or have BERT's oldest
// names.
std::optional<std::string> PublishedName(std::string stored,
                                         const std::function<bool(const std::string&)>& is_known);

// The matrix with more rows, in a file in memory. Each new row is the mean of the others, so a new
// token starts with a score that disturbs no other.
FileTensor WithMoreRows(const FileTensor& matrix, int64_t rows);

}  // namespace lionet
