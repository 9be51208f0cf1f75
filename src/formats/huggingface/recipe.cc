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
constexpr int64_t kFewestSteps = 60;    // With fewer, AdamW hardly moves the weights.
constexpr int64_t kMostEpochs = 20;
constexpr int64_t kFewestToHoldOut = 10;  // These two count documents.
constexpr int64_t kMostHeldOut = 500;

// A narrow model needs a higher rate than a wide one, and adapters ten times that of all weights.
double Rate(const ModelConfig& model, bool adapts) {
  return (adapts ? 2e-4 : 2e-5) * std::clamp(2048.0 / model.width, 1.0, 4.0);
}

}  // namespace

Recipe RecipeWithoutData(const ModelConfig& model) {
  return {.length = std::min(model.max_length, kTextRow)};
}

Recipe FineTuningRecipe(const ModelConfig& model, const CorpusSize& data, bool adapts) {
  Recipe recipe;
  const int64_t needed = std::max(data.longest_chat, std::min(data.longest, kTextRow));
  recipe.length = std::min(std::clamp<int64_t>(RoundUp(needed, 64), kShortestRow, kLongestRow),
                           model.max_length);
  if (data.documents >= kFewestToHoldOut) {
    recipe.hold_out = std::min(0.1, static_cast<double>(kMostHeldOut) / data.documents);
  }
  const int64_t rows = CeilDiv(data.tokens, recipe.length);
  const int64_t batch = std::min(rows / kStepsPerEpoch, kLargestBatch / recipe.length);
  recipe.batch = static_cast<int64_t>(std::bit_floor<uint64_t>(std::max(batch, kFewestRows)));

  // A large set is read once, and a small one three times or until it has given enough steps.
  const int64_t per_epoch = CeilDiv(rows, recipe.batch);
  const int64_t usual = data.tokens > 20'000'000 ? 1 : data.tokens > 2'000'000 ? 2 : 3;
  const int64_t epochs = std::clamp(CeilDiv(kFewestSteps, per_epoch), usual, kMostEpochs);
  const int64_t steps = epochs * per_epoch;

  const double rate = Rate(model, adapts);
  recipe.settings = fmt::format(
      "train_epochs: {}\n"
      "disp_freq: {}\n"
      "updater {{\n"
      "  type: kAdamW weight_decay: 0.01 clip_norm: 1\n"
      "  learning_rate {{ type: kCosine base_lr: {:.1g} warmup_steps: {} }}\n"
      "}}\n",
      epochs, std::clamp<int64_t>(steps / 12, 1, 20), rate,
      std::clamp<int64_t>(steps / 20, 2, 200));
  if (recipe.hold_out > 0) {
    recipe.settings +=
        fmt::format("validate_freq: {}\nkeep_best: \"loss\"\n", std::min<int64_t>(steps / 4, 500));
  }
  return recipe;
}

std::string MemorySettings(const Recipe& recipe, bool has_frozen_bfloat16) {
  return fmt::format("precision: \"fastest\"\nmicro_batch: {}\n{}",
                     std::max<int64_t>(kMicroBatch / recipe.length, 1),
                     has_frozen_bfloat16 ? "frozen_format: kFrozenBfloat16\n" : "");
}

}  // namespace lionet::huggingface
