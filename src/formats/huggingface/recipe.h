// How an imported language model is fine-tuned, chosen from the size of its data.
#pragma once

#include <cstdint>
#include <string>

#include "data/text/documents.h"
#include "formats/fine_tuning.h"
#include "formats/huggingface/config.h"

namespace lionet::huggingface {

// The tokens of a row, for a job that only predicts and generates.
int64_t RowLength(const ModelConfig& model);
// The same for a job that trains.
int64_t RowLength(const ModelConfig& model, const CorpusSize& data);

Recipe LanguageModelRecipe(const ModelConfig& model, const CorpusSize& data, bool adapts);

// The job's fields that trade precision and time for memory, as its text. A sample has `tokens`.
std::string MemorySettings(int64_t tokens, bool has_frozen_bfloat16);

}  // namespace lionet::huggingface
