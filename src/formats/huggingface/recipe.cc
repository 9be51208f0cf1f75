#include "formats/huggingface/recipe.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"

namespace lionet::huggingface {
namespace {

// Lengths are in tokens.
constexpr int64_t kShortestRow = 128;
constexpr int64_t kTextRow = 2048;     // A longer text goes on in the next row.
constexpr int64_t kLongestRow = 4096;  // A longer chat is cut.
constexpr int64_t kLargestBatch = 65536;
constexpr int64_t kMicroBatch = 2048;

constexpr int64_t kFewestRows = 2;      // So that two workers can share a batch.
constexpr int64_t kStepsPerEpoch = 64;  // Batches grow only once an epoch has this many.
constexpr int64_t kFewestToHoldOut = 10;  // These two count documents.
constexpr int64_t kMostHeldOut = 500;

// A narrow model needs a higher rate than a wide one, and adapters ten times that of all weights.
double Rate(const ModelConfig& model, bool adapts) {
  return (adapts ? 2e-4 : 2e-5) * std::clamp(2048.0 / model.width, 1.0, 4.0);
}

}  // namespace

int64_t RowLength(const ModelConfig& model) { return std::min(model.max_length, kTextRow); }

int64_t RowLength(const ModelConfig& model, const CorpusSize& data) {
  const int64_t needed = std::max(data.longest_chat, std::min(data.longest, kTextRow));
  return std::min(std::clamp<int64_t>(RoundUp(needed, 64), kShortestRow, kLongestRow),
                  model.max_length);
}

Recipe LanguageModelRecipe(const ModelConfig& model, const CorpusSize& data, bool adapts) {
  const int64_t length = RowLength(model, data);
  const double hold_out = data.documents < kFewestToHoldOut
                              ? 0
                              : std::min(0.1, static_cast<double>(kMostHeldOut) / data.documents);
  const int64_t rows = CeilDiv(data.tokens, length);
  const int64_t most = std::min(rows / kStepsPerEpoch, kLargestBatch / length);
  const auto batch = static_cast<int64_t>(std::bit_floor<uint64_t>(std::max(most, kFewestRows)));
  // A large set is read once, and a small one three times or until it has given enough steps.
  const int64_t epochs = data.tokens > 20'000'000 ? 1 : data.tokens > 2'000'000 ? 2 : 3;
  return FineTuningRecipe(rows, batch, hold_out, epochs, Rate(model, adapts));
}

std::string MemorySettings(int64_t tokens, bool has_frozen_bfloat16) {
  return fmt::format("precision: \"fastest\"\nmicro_batch: {}\n{}",
                     std::max<int64_t>(kMicroBatch / tokens, 1),
                     has_frozen_bfloat16 ? "frozen_format: kFrozenBfloat16\n" : "");
}

}  // namespace lionet::huggingface
