// From a model's config.json to the constants that its family's file of blocks takes.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lionet/input.pb.h"

namespace lionet::huggingface {

// What only a model has that reads a whole image or text, and answers for it.
struct Encoder {
  bool reads_text = false;
  // transformers' class of the family with a classifier, and the start of the names of the body's
  // parameters there. timm has neither.
  std::string classifier{};
  std::string body{};
  // The block of the published head; empty if there is none for it.
  std::string head{};
  int64_t labels = 0;  // Of that head.
  std::string loss{};  // The type of layer that makes its scores an answer, if any.
  double rate = 0;     // For fine-tuning all weights.
  StoreProto input{};  // An image's shape, cut and normalisation, or a text's padding.
};

struct ModelConfig {
  void Let(const std::string& name, const auto& value) {
    constants.emplace_back(name, fmt::format("{}", value));
  }

  std::string
      family;  // The name of its file, and of the block in it that is the model or its body.
  // The inner products of a layer, by the end of their names.
  std::vector<std::string> projections{};
  // Each `let` with its value, but for a language model's `vocab_size` and `tie_word_embeddings`.
  std::vector<std::pair<std::string, std::string>> constants{};
  int64_t vocab_size = 0;
  bool is_tied = false;
  int64_t max_length = 0;  // In tokens or patches.
  int64_t width = 0;
  int64_t depth = 0;
  std::optional<Encoder> encoder{};  // Otherwise it is a language model.
};

// Throws, naming the setting, if the family's blocks would compute another function.
ModelConfig ReadModelConfig(const std::filesystem::path& folder);
// The same, but nothing for a model of any other family than an encoder's.
std::optional<ModelConfig> ReadEncoderConfig(const std::filesystem::path& folder);
// The `model_type`s of those families.
std::vector<std::string> EncoderTypes();

// One more than the highest id of the folder's tokenizer; 0 if it has none.
int64_t TokenizerSize(const std::filesystem::path& folder);

}  // namespace lionet::huggingface
