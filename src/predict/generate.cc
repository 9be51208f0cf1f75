#include "predict/generate.h"

#include <algorithm>
#include <charconv>
#include <memory>
#include <sstream>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/utf8.h"
#include "data/dataset.h"
#include "data/text/documents.h"
#include "data/text/text.h"
#include "data/text/windows.h"
#include "driver/load_job.h"
#include "driver/weights.h"
#include "job/excerpt.h"
#include "job/limits.h"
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
    if (!unread_.empty()) scores_ = model_.Read(std::exchange(unread_, {}));
    std::vector<int32_t> tokens;
    for (int32_t token = 0; token < std::ssize(scores_); ++token) {
      if (allowed(token)) tokens.push_back(token);
    }
    if (tokens.empty()) return std::nullopt;
    const double temperature = given_.temperature.value_or(1);
    KeepLikeliest(scores_, temperature, given_.top_k, given_.top_p, tokens);
    std::vector<float> scores;
    scores.reserve(tokens.size());
    for (const int32_t token : tokens) scores.push_back(scores_[token]);
    unread_ = {tokens[SampleIndex(scores, temperature, random_.Uniform(draws_++))]};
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

// Prints each piece of text as soon as its characters are whole.
void WriteTokens(Writer& writer, Tokenizer& tokenizer, const Tokenizer::Prompt& prompt,
                 int64_t limit, int length) {
  for (int count = 0; count < length; ++count) {
    const int32_t token = writer.Next([&](int32_t id) { return id < limit; }).value();
    if (std::ranges::count(prompt.ends, token) > 0) break;
    PrintResult(tokenizer.Decode(token));
  }
  PrintResult(tokenizer.Decode(std::nullopt));
}

// The training input, if it names a tokenizer.
const LayerProto* InputWithTokenizer(const Job& job) {
  for (const LayerProto* layer : job.Layers(kTrain)) {
    if (layer->store_conf().has_tokenizer_path() && layer->store_conf().shape_size() == 1)
      return layer;
  }
  return nullptr;
}

// The context that the prompt and its continuation need, as far as the model has one. A larger
// context costs time at each token, and a rounded one lets a device use its cached kernels again.
int64_t ContextFor(const LayerProto& input, const Tokenizer::Prompt& prompt, int length) {
  const int64_t most = std::min<int64_t>(
      std::max<int64_t>(input.store_conf().shape(0), prompt.context), kMaxTimeSteps);
  if (std::ssize(prompt.ids) > most) {
    throw BadInput("the prompt has {} tokens, but the model's context has {}", prompt.ids.size(),
                   most);
  }
  return std::min(most, RoundUp(std::ssize(prompt.ids) + length, int64_t{128}));
}

Device OpenDeviceFor(const Job& job, RunOptions run, const ParameterTable& table) {
  if (table.parameters().empty()) throw BadInput("{}: the net has no parameter", job.source().path);
  // One row of a small model is too little work to share among threads.
  constexpr int64_t kSmallModel = 1 << 22;
  if (!run.threads && table.WeightCount() < kSmallModel) run.threads = 1;
  return OpenOwnDevice(job, run);
}

void GenerateByTokenizer(LoadedJob& loaded, const LayerProto& input, const GenerateOptions& given) {
  const Job& job = loaded.job;
  Tokenizer tokenizer(TokenizerFolder(job, input));
  const Tokenizer::Prompt prompt = given.chat ? tokenizer.EncodeChat(*given.chat, given.system)
                                              : tokenizer.Encode(*given.prompt);
  if (prompt.ids.empty()) throw BadInput("the prompt is empty; give it at least one character");
  const std::optional<Job> resized = WithContext(job, ContextFor(input, prompt, *given.length));
  const std::unique_ptr<TrainingPlan> plan = BuildTextModel(resized ? *resized : job);
  const int64_t limit = plan->AnyNet(kTrain).inputs.at(0).index_limit;
  if (const int32_t largest = std::ranges::max(prompt.ids); largest >= limit) {
    throw BadInput("the tokenizer gives the id {}, but the net's vocabulary has room for 0 to {}",
                   largest, limit - 1);
  }
  Trained trained = OpenTrained(job, std::exchange(loaded.saved, std::nullopt), plan->table());
  Device device = OpenDeviceFor(job, given.run, plan->table());
  TextModel text(*plan, device, std::exchange(trained, {}));
  Writer writer(text, given, job.proto().seed(), prompt.ids);
  PrintResult(given.prompt.value_or(""));
  WriteTokens(writer, tokenizer, prompt, limit, *given.length);
}

// From the bytes of a character model, or from ids.
void GenerateByIndex(LoadedJob& loaded, const GenerateOptions& given) {
  const Job& job = loaded.job;
  const std::unique_ptr<TrainingPlan> plan = BuildTextModel(job);
  const NetInput& input = plan->AnyNet(kTrain).inputs.at(0);
  const StoreProto& conf = input.layer->store_conf();
  constexpr const char* kIdsOnly =
      "the model has no vocabulary of bytes; give its ids as --tokens, or its kText a "
      "`tokenizer_path`";
  if (given.chat) throw BadInput("--chat needs the model's folder as its kText's `tokenizer_path`");
  if (given.prompt && HoldsTokens(conf)) throw BadInput(kIdsOnly);
  Trained trained = OpenTrained(job, std::exchange(loaded.saved, std::nullopt), plan->table());
  std::string& vocabulary = trained.vocabulary;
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
  Device device = OpenDeviceFor(job, given.run, plan->table());
  TextModel text(*plan, device, trained);
  Writer writer(text, given, job.proto().seed(), prompt);
  const int length = *given.length;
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
}

}  // namespace

void Generate(GenerateOptions given) {
  if (given.prompt.has_value() + given.chat.has_value() + given.tokens.has_value() != 1) {
    throw BadInput("give --prompt with a text, or else --tokens with ids or --chat with a message");
  }
  if (given.system && !given.chat) throw BadInput("--system is for --chat");
  given.length = given.length.value_or(500);
  // A question gets the likeliest answer, unless an option speaks of drawing.
  if (given.chat && !given.temperature && !given.top_k && !given.top_p && !given.seed)
    given.temperature = 0;
  LoadedJob loaded = LoadModel(given.run);
  if (const LayerProto* input = InputWithTokenizer(loaded.job); input != nullptr && !given.tokens) {
    GenerateByTokenizer(loaded, *input, given);
  } else {
    GenerateByIndex(loaded, given);
  }
  PrintResult("\n");
}

}  // namespace lionet
