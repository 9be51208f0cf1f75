// The job of a language model, and how it is fine-tuned, chosen from the size of its data.
#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/text/data_files.h"
#include "data/text/documents.h"
#include "data/text/windows.h"
#include "formats/huggingface/job_parts.h"
#include "formats/imported_job.h"
#include "launch/console.h"

namespace lionet::huggingface {
namespace {

// Lengths are in tokens.
constexpr int64_t kShortestRow = 128;
constexpr int64_t kTextRow = 2048;     // A longer text goes on in the next row.
constexpr int64_t kLongestRow = 4096;  // A longer chat is cut.
constexpr int64_t kLargestBatch = 65536;

constexpr int64_t kFewestRows = 2;        // So that two workers can share a batch.
constexpr int64_t kStepsPerEpoch = 64;    // Batches grow only once an epoch has this many.
constexpr int64_t kFewestToHoldOut = 10;  // These two count documents.
constexpr int64_t kMostHeldOut = 500;

// A narrow model needs a higher rate than a wide one, and adapters ten times that of all weights.
double Rate(const ModelConfig& model, bool adapts) {
  return (adapts ? 2e-4 : 2e-5) * std::clamp(2048.0 / model.width, 1.0, 4.0);
}

// For a job that only predicts and generates.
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

CorpusSize Measure(const std::filesystem::path& folder, const ModelConfig& model,
                   const StoreProto& store) {
  if (HoldsTokens(store)) {
    // One long text, of ids that are taken to have 4 bytes. Ten rows count as a document.
    const auto tokens = static_cast<int64_t>(TotalBytes(DataFiles(store, "", "the data")) / 4) + 1;
    return {
        .documents = tokens / (10 * RowLength(model)), .tokens = tokens, .longest = tokens / 10};
  }
  if (!store.has_tokenizer_path()) {
    throw BadInput("{} has no tokenizer.json to read {} with; give token ids, as a .npy",
                   folder.string(), store.path());
  }
  const CorpusSize size = MeasureCorpus(store);
  if (size.documents > 0) return size;
  throw BadInput(R"({} has nothing to train on: no text, completion or "assistant" message)",
                 store.path());
}

}  // namespace

JobParts LanguageModelParts(const std::filesystem::path& folder, const ImportOptions& options,
                            ModelConfig& model) {
  if (options.label_column || options.labels || options.test_labels ||
      !options.text_columns.empty()) {
    throw BadInput(
        "{} is a language model, which learns to go on with texts. Labels and columns are for a "
        "model that classifies, such as BERT",
        folder.string());
  }
  const bool adapts = options.lora || options.adapter;
  const int64_t known = TokenizerSize(folder);
  if (known == 0) {
    PrintLine(folder.string() + " has no tokenizer.json, so the job takes token ids, not text");
  } else if (known > model.vocab_size) {
    PrintLine(fmt::format("The tokenizer has {} beyond `vocab_size`. The embedding grows{}",
                          Counted(known - model.vocab_size, "token"),
                          adapts ? ", and trains along with the adapters" : ""));
  }
  const auto store_of = [&](const std::vector<std::string>& paths) {
    StoreProto store;
    for (const std::string& path : paths) {
      store.has_path() ? store.add_more_path(Absolute(path)) : store.set_path(Absolute(path));
    }
    if (known > 0) store.set_tokenizer_path(folder);
    if (options.encoding) store.set_encoding(*options.encoding);
    return store;
  };
  const StoreProto train = store_of(options.data);
  int64_t length = RowLength(model);
  Recipe recipe;
  if (train.has_path()) {
    const CorpusSize size = Measure(folder, model, train);
    length = RowLength(model, size);
    recipe = LanguageModelRecipe(model, size, adapts);
  }
  std::optional<StoreProto> test;
  if (options.test_data) Measure(folder, model, test.emplace(store_of({*options.test_data})));
  model.Let("context", length);
  model.Let("vocab_size", std::max(model.vocab_size, known));
  model.Let("tie_word_embeddings", model.is_tied);
  model.Let("lora_with_embeddings", known > model.vocab_size);
  return {.recipe = recipe.settings,
          .tokens = length,
          .layers = InputLayersText("text", "kText", train, test, recipe, "shape: $context") +
                    fmt::format("  use {} {{}}\n", model.family) +
                    "  layer { name: \"loss\" type: kSoftmaxLoss }\n"};
}

}  // namespace lionet::huggingface
