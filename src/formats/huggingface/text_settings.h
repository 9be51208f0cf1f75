// What a text encoder's folder says besides its config.json: of its tokenizer, and of the modules
// that sentence-transformers puts after it.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "formats/huggingface/config.h"

namespace lionet::huggingface {

struct TokenizerSettings {
  bool is_there = false;
  std::optional<int32_t> padding{};
  std::optional<int32_t> separator{};
  std::optional<int64_t> max_length{};
};

TokenizerSettings ReadTokenizerSettings(const std::filesystem::path& folder);

// The folders that modules.json lists, other than the model's own; none without that file.
std::vector<std::filesystem::path> SentenceModuleFolders(const std::filesystem::path& folder);

// If the folder has such modules, they become the model's head. Returns the folders among them that
// have weights. Throws, naming the setting, if the block would compute another function.
std::vector<std::filesystem::path> AddSentenceModules(const std::filesystem::path& folder,
                                                      ModelConfig& model);

}  // namespace lionet::huggingface
