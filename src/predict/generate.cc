#include "predict/generate.h"

#include <algorithm>
#include <charconv>
#include <memory>
#include <sstream>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"
#include "data/dataset.h"
#include "data/text/text.h"
#include "data/text/windows.h"
#include "data/values.h"
#include "driver/load_job.h"
#include "driver/weights.h"
#include "job/excerpt.h"
#include "lionet/random.h"
#include "predict/text_model.h"

namespace lionet {
namespace {

std::vector<int32_t> Encode(const std::string& prompt, const std::string& vocabulary) {
  if (prompt.empty()) throw BadInput("--prompt is empty; give it at least one character");
  if (!IsUtf8(prompt)) throw BadInput("--prompt is not UTF-8");
  std::vector<int32_t> indices;
  for (const char byte : prompt) {
    const size_t index = vocabulary.find(byte);
    if (index == std::string::npos) {
      throw BadInput("--prompt: {}, at position {}, is not in the model's vocabulary",
                     DescribeByte(byte), indices.size() + 1);
    }
    indices.push_back(static_cast<int32_t>(index));
  }
  return indices;
}

std::vector<int32_t> ParseTokens(std::string text, int64_t limit) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  std::vector<int32_t> ids;
  for (std::string word; words >> word;) {
    int32_t& id = ids.emplace_back(-1);
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data(), end, id).ptr != end || id < 0 || id >= limit) {
      throw BadInput("--tokens: '{}' is no token id from 0 to {}", Excerpt(word, 20), limit - 1);
    }
  }
  if (ids.empty()) throw BadInput("--tokens is empty; give it at least one id");
  return ids;
}

// The model, part of the way through a text.
class Writer {
 public:
  Writer(TextModel& model, const GenerateOptions& given, uint64_t job_seed,
         std::vector<int32_t> prompt)
      : model_(model),
        given_(given),
        random_(RandomStream(given.seed ? *given.seed : job_seed).Fork("generate")),
        unread_(std::move(prompt)) {}

  // Draws one of the tokens that are `allowed`, and goes on from it. Nothing if there is none.
  std::optional<int32_t> Next(const std::function<bool(int32_t)>& allowed) {
    for (const int32_t token : std::exchange(unread_, {})) scores_ = model_.Read(token);
    std::vector<int32_t> tokens;
    for (int32_t token = 0; token < std::ssize(scores_); ++token) {
      if (allowed(token)) tokens.push_back(token);
    }
    if (tokens.empty()) return std::nullopt;
    if (given_.top_k && *given_.top_k < std::ssize(tokens) && AllFinite(scores_)) {
      std::ranges::partial_sort(tokens, tokens.begin() + *given_.top_k, {},
                                [&](int32_t token) { return std::pair(-scores_[token], token); });
      tokens.resize(*given_.top_k);
    }
    std::vector<float> scores;
    scores.reserve(tokens.size());
    for (const int32_t token : tokens) scores.push_back(scores_[token]);
    unread_ = {
        tokens[SampleIndex(scores, given_.temperature.value_or(1), random_.Uniform(draws_++))]};
    return unread_[0];
  }

 private:
  TextModel& model_;
  const GenerateOptions& given_;
  RandomStream random_;
  std::vector<int32_t> unread_;
  std::vector<float> scores_;
  uint64_t draws_ = 0;
};

// Only a byte that keeps the text UTF-8 is drawn, and the last character is finished. One that the
// vocabulary cannot finish, as after training on Latin-1, is written as U+FFFD.
void WriteText(Writer& writer, const std::string& vocabulary, int length) {
  Utf8State state;
  std::string character;
  const auto fits = [&](int32_t index) {
    return index < std::ssize(vocabulary) && state.Accepts(vocabulary[index]);
  };
  for (int64_t count = 0; count < length || !character.empty(); ++count) {
    if (const std::optional<int32_t> index = writer.Next(fits)) {
      state.Add(character.append(1, vocabulary[*index]).back());
    } else {
      state = {};
      character = "\xEF\xBF\xBD";
    }
    if (state.between_characters()) PrintResult(std::exchange(character, {}));
  }
}

}  // namespace

void Generate(GenerateOptions given) {
  if (given.prompt.has_value() == given.tokens.has_value()) {
    throw BadInput("give --prompt with a text, or else --tokens with ids");
  }
  auto [job, saved] = LoadModel(given.run);
  const std::unique_ptr<TrainingPlan> plan = BuildTextModel(job);
  const NetInput& input = plan->AnyNet(kTrain).inputs.at(0);
  const StoreProto& conf = input.layer->store_conf();
  constexpr const char* kIdsOnly = "the model has no vocabulary of bytes; give its ids as --tokens";
  if (given.prompt && HoldsTokens(conf)) throw BadInput(kIdsOnly);
  Trained trained = LoadTrained(job, std::exchange(saved, std::nullopt), plan->table());
  const std::vector<float>& values = trained.values;
  std::string& vocabulary = trained.vocabulary;
  if (values.empty()) throw BadInput("{}: the net has no parameter", job.source().path);
  // SINGA's checkpoints hold none.
  if (given.prompt && vocabulary.empty()) {
    if (!conf.has_path() && !conf.has_vocab_path()) throw BadInput(kIdsOnly);
    vocabulary = Vocabulary(job);
  }
  if (std::ssize(vocabulary) > input.index_limit) {
    throw BadInput("the vocabulary has {} bytes, but the net has room for {}", vocabulary.size(),
                   input.index_limit);
  }
  const std::vector<int32_t> prompt = given.prompt ? Encode(*given.prompt, vocabulary)
                                                   : ParseTokens(*given.tokens, input.index_limit);

  // One row of a small model is too little work to share among threads.
  constexpr size_t kSmallModel = 1 << 22;
  if (!given.run.threads && values.size() < kSmallModel) given.run.threads = 1;
  Device device = OpenOwnDevice(job, given.run);
  TextModel text(*plan, device, values);
  Writer writer(text, given, job.proto().seed(), prompt);
  const int length = given.length.value_or(500);
  if (given.prompt) {
    PrintResult(*given.prompt);
    WriteText(writer, vocabulary, length);
  } else {
    for (size_t i = 0; i < prompt.size(); ++i) {
      PrintResult((i == 0 ? "" : " ") + std::to_string(prompt[i]));
    }
    const auto readable = [&](int32_t id) { return id < input.index_limit; };
    for (int i = 0; i < length; ++i) PrintResult(fmt::format(" {}", writer.Next(readable).value()));
  }
  PrintResult("\n");
}

}  // namespace lionet
