// PEFT's folder of a LoRA adapter, whose adapter_config.json stands for a net's `lora`.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "net/parameters.h"

namespace lionet::huggingface {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
// The endings of an adapted layer's two matrices.
inline constexpr std::string_view kLoraA = ".lora_A.weight";
inline constexpr std::string_view kLoraB = ".lora_B.weight";

// The rank, the scale and the dropout; the adapter's tensors tell its layers. Throws, naming the
// setting, if the adapter is anything but plain LoRA.
LoraProto ReadAdapterConfig(const std::filesystem::path& folder);

// The folder of the model that it was trained on. Throws if its settings name none that is there.
std::filesystem::path BaseOfAdapter(const std::filesystem::path& folder);

// The text of the file, for adapters on `layers`. `inputs_first` says that the base's matrices are
// inputs x outputs. A model that is no language model has `saved_modules`, which are stored whole.
std::string AdapterConfigText(const LoraProto& lora, const std::vector<std::string>& layers,
                              bool inputs_first, const std::filesystem::path& base,
                              const std::optional<std::set<std::string>>& saved_modules);

// W + scale * B A, where `base` reads W, A is [rank, in] and B is [out, rank]. Only the two small
// matrices are held.
RangeReader Merged(const ParameterSpec& matrix, RangeReader base, const std::vector<float>& a,
                   const std::vector<float>& b, const LoraProto& lora);

}  // namespace lionet::huggingface
