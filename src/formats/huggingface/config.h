// From a model's config.json to the constants that its family's file of blocks takes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace lionet::huggingface {

struct ModelConfig {
  std::string family;  // The name of its file, and of the block in it that is the whole model.
  // The inner products of a layer, by the last part of their names.
  std::vector<std::string> projections;
  // Each `let` with its value, but for `vocab_size` and `tie_word_embeddings`.
  std::vector<std::pair<std::string, std::string>> constants;
  int64_t vocab_size = 0;
  bool is_tied = false;
  int64_t max_length = 0;
  int64_t width = 0;
  int64_t depth = 0;
};

// Throws, naming the setting, if the family's blocks would compute another function.
ModelConfig ReadModelConfig(const std::filesystem::path& folder);

// One more than the highest id of the folder's tokenizer; 0 if it has none.
int64_t TokenizerSize(const std::filesystem::path& folder);

}  // namespace lionet::huggingface
