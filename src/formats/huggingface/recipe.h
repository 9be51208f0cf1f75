// How an imported language model is fine-tuned, chosen from the size of its data.
#pragma once

#include <cstdint>
#include <string>

#include "data/text/documents.h"
#include "formats/huggingface/config.h"

namespace lionet::huggingface {

struct Recipe {
  int64_t length = 0;  // The tokens of a row.
  int64_t batch = 1;   // The rows of a step.
  double hold_out = 0;
  std::string settings{};  // The job's own fields, as its text.
};

// For a job that only predicts and generates.
Recipe RecipeWithoutData(const ModelConfig& model);

Recipe FineTuningRecipe(const ModelConfig& model, const CorpusSize& data, bool adapts);

// The job's fields that trade precision and time for memory, as its text.
std::string MemorySettings(const Recipe& recipe, bool has_frozen_bfloat16);

}  // namespace lionet::huggingface
