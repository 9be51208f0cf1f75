#include "formats/huggingface/import.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/logging.h"
#include "base/text.h"
#include "data/text/data_files.h"
#include "data/text/windows.h"
#include "driver/weights.h"
#include "formats/huggingface/adapter.h"
#include "formats/huggingface/recipe.h"
#include "formats/imported_job.h"
#include "job/excerpt.h"
#include "launch/console.h"
#include "predict/question.h"
#include "store/model_folder.h"

namespace lionet::huggingface {
namespace {

namespace fs = std::filesystem;

class Importer {
 public:
  explicit Importer(const ImportOptions& options)
      : options_(options), folder_(Absolute(options.model)) {
    if (options.adapter) adapter_ = Absolute(*options.adapter);
    if (!adapter_ && IsThere(folder_ / kAdapterConfigFile) && !IsThere(folder_ / "config.json")) {
      adapter_ = folder_;
      folder_ = Absolute(BaseOfAdapter(folder_));
    }
    for (const std::string& path : options.data) data_.push_back(Absolute(path));
    if (options.test_data) test_data_ = Absolute(*options.test_data);
  }

  void Run() {
    CheckOptions();
    model_ = ReadModelConfig(folder_);
    ReadWeights();
    if (options_.lora) {
      lora_.emplace().set_rank(*options_.lora);
      lora_->set_alpha(2.0F * *options_.lora);
      for (const std::string& name : model_.projections) lora_->add_layer("*." + name);
    }
    if (adapter_) ReadAdapter();
    ReadTokenizer();
    length_ = RowLength(model_);
    if (!data_.empty()) {
      const CorpusSize size = Measure(data_);
      length_ = RowLength(model_, size);
      recipe_ = LanguageModelRecipe(model_, size, lora_.has_value());
    }
    if (test_data_) Measure({*test_data_});
    const std::string text = JobText();
    Verify(text);
    ReplaceFile(options_.output, {text});
    PrintLine("Wrote the job to " + options_.output);
  }

 private:
  void CheckOptions() const {
    if (adapter_ && options_.lora) {
      throw BadInput("the adapter has its own rank, and trains on as it is; leave out --lora");
    }
    if (test_data_ && data_.empty()) {
      throw BadInput(
          "--test-data goes with --data. To score a model alone, use `lionet test --input`");
    }
    CheckJobFile(options_.output, options_.overwrite, options_.Files());
  }

  void ReadWeights() {
    const FileTensors tensors = OpenModelFolder(folder_).tensors;
    is_bfloat16_ = std::ranges::all_of(tensors, [](const auto& entry) {
      return entry.second.shape.size() != 2 || entry.second.type == "BF16";
    });
    // As in transformers, a head that is stored with values of its own is not tied.
    for (const auto& [name, tensor] : tensors) {
      if (!model_.is_tied || !name.ends_with(kHeadWeights)) continue;
      model_.is_tied = std::ranges::count(tensors, tensor.checksum, [](const auto& entry) {
                         return entry.second.checksum;
                       }) > 1;
    }
  }

  void ReadTokenizer() {
    const int64_t size = TokenizerSize(folder_);
    has_tokenizer_ = size > 0;
    if (!has_tokenizer_) {
      PrintLine(folder_.string() + " has no tokenizer.json, so the job takes token ids, not text");
    }
    if (size <= model_.vocab_size) return;
    grows_ = true;
    PrintLine(fmt::format("The tokenizer has {} beyond `vocab_size`. The embedding grows{}",
                          Counted(size - model_.vocab_size, "token"),
                          lora_ ? ", and trains along with the adapters" : ""));
    model_.vocab_size = size;
  }

  // Its layers are those that it has matrices for.
  void ReadAdapter() {
    lora_ = ReadAdapterConfig(*adapter_);
    std::map<std::string, std::vector<std::string>> adapted;  // By projection.
    for (const auto& [stored, tensor] : OpenTensors(*adapter_ / kAdapterWeightsFile).tensors) {
      adapter_tensors_.push_back(stored);
      // Tokens may have been added for the adapter.
      if (stored.ends_with("embed_tokens.weight") || stored.ends_with("wte.weight")) {
        model_.vocab_size = std::max(model_.vocab_size, tensor.shape.empty() ? 0 : tensor.shape[0]);
      }
      if (!stored.ends_with(kLoraA)) continue;
      const std::string layer = stored.substr(0, stored.size() - kLoraA.size());
      const std::string projection = layer.substr(layer.rfind('.') + 1);
      const size_t index = layer.find_first_of("0123456789");
      if (std::ranges::count(model_.projections, projection) == 0 || index == std::string::npos) {
        RefuseAdapterTensor(stored);
      }
      adapted[layer.substr(layer.find('.', index))].push_back("*." + layer.substr(index));
    }
    for (const auto& [ending, layers] : adapted) {
      if (std::ssize(layers) == model_.depth) {
        lora_->add_layer("*" + ending);
      } else {
        lora_->mutable_layer()->Add(layers.begin(), layers.end());
      }
    }
    if (adapted.empty()) throw BadInput("{} has no matrices of LoRA", adapter_->string());
  }

  [[noreturn]] void RefuseAdapterTensor(const std::string& name) const {
    throw BadInput("{} has '{}', and Lionet loads only adapters on the language model's {}",
                   adapter_->string(), Excerpt(name), Join(model_.projections));
  }

  CorpusSize Measure(const std::vector<std::string>& paths) const {
    StoreProto store;
    store.set_path(paths[0]);
    store.mutable_more_path()->Add(paths.begin() + 1, paths.end());
    if (HoldsTokens(store)) {
      // One long text, of ids that are taken to have 4 bytes. Ten rows count as a document.
      const auto tokens =
          static_cast<int64_t>(TotalBytes(DataFiles(store, "", "the data")) / 4) + 1;
      return {.documents = tokens / (10 * RowLength(model_)),
              .tokens = tokens,
              .longest = tokens / 10};
    }
    if (!has_tokenizer_) {
      throw BadInput("{} has no tokenizer.json to read {} with; give token ids, as a .npy",
                     folder_.string(), paths[0]);
    }
    store.set_tokenizer_path(folder_);
    const CorpusSize size = MeasureCorpus(store);
    if (size.documents > 0) return size;
    throw BadInput(R"({} has nothing to train on: no text, completion or "assistant" message)",
                   Join(paths));
  }

  std::string Name() const {
    std::vector<std::string> read = options_.Files();
    read.insert(read.end(), {folder_, adapter_.value_or(folder_)});
    return JobName(options_.output, read);
  }

  StoreProto Store(const std::vector<std::string>& paths) const {
    StoreProto store;
    for (const std::string& path : paths) {
      store.has_path() ? store.add_more_path(path) : store.set_path(path);
    }
    if (has_tokenizer_) store.set_tokenizer_path(folder_);
    return store;
  }

  std::string NetText() const {
    std::string text = "neuralnet {\n";
    if (!data_.empty()) text += "  bias_defaults { wd_scale: 0 }\n";
    if (lora_) {
      const float dropout = lora_->dropout_ratio();
      text +=
          fmt::format("  lora {{\n    rank: {} alpha: {}{}\n    layer: {}\n  }}\n", lora_->rank(),
                      lora_->alpha(), dropout > 0 ? fmt::format(" dropout_ratio: {}", dropout) : "",
                      QuotedList({lora_->layer().begin(), lora_->layer().end()}));
    }
    const auto test = test_data_ ? std::optional(Store({*test_data_})) : std::nullopt;
    text += InputLayersText("text", "kText", Store(data_), test, recipe_, "shape: $context");
    return text + fmt::format("  use {} {{}}\n", model_.family) +
           "  layer { name: \"loss\" type: kSoftmaxLoss }\n}\n";
  }

  std::string JobText() const {
    std::vector<std::string> weights = {folder_};
    if (adapter_) weights.push_back(*adapter_ / kAdapterWeightsFile);
    std::string text =
        fmt::format("# Imported from {}.\nname: {}\nmodel_path: {}\ncheckpoint_path: {}\n\n",
                    Excerpt(folder_.filename().string()), Quoted(Name()), Quoted(folder_.string()),
                    QuotedList(weights));
    if (!data_.empty()) {
      text += recipe_.settings + MemorySettings(length_, lora_ && is_bfloat16_) + "\n";
    }
    const auto let = [&](std::string_view name, const auto& value) {
      text += fmt::format("let {}: {}\n", name, value);
    };
    let("context", length_);
    let("vocab_size", model_.vocab_size);
    let("tie_word_embeddings", model_.is_tied);
    let("lora_with_embeddings", grows_);
    for (const auto& [name, value] : model_.constants) let(name, value);
    return text + fmt::format("include {}\n\n", Quoted(model_.family)) + NetText();
  }

  // Reads the job back, builds its net, and fits the weights to it.
  void Verify(const std::string& text) const {
    try {
      const Job job = UnwrittenJob(options_.output, text);
      ParameterTable table(0);
      BuildPredictingNet(job, kTrain, table);
      const StartingWeights start = ReadStartingWeights(job, table);
      FindWeights(job, start, ParameterTensors(table));
      if (adapter_) VerifyAdapter(start, table);
    } catch (const Error& error) {
      throw Error(error.kind(),
                  fmt::format("{} does not make a sound job: {}", folder_.string(), error.what()));
    }
  }

  // An adapter that loads only in part would give other answers.
  void VerifyAdapter(const StartingWeights& start, ParameterTable& table) const {
    for (const std::string& stored : adapter_tensors_) {
      const auto name = LanguageModelName(stored, [&](const std::string& known) {
        return table.Find(known) != nullptr || known == kHeadWeights;
      });
      if (!name || start.misfits.contains(*name)) RefuseAdapterTensor(stored);
    }
    for (const Parameter& parameter : table.parameters()) {
      if (!start.IsNewAdapter(parameter)) continue;
      throw BadInput("{} lacks {}", adapter_->string(), parameter.name);
    }
  }

  const ImportOptions& options_;
  fs::path folder_;
  std::optional<fs::path> adapter_;
  std::vector<std::string> adapter_tensors_;
  std::vector<std::string> data_;
  std::optional<std::string> test_data_;
  ModelConfig model_;
  bool is_bfloat16_ = false;
  bool has_tokenizer_ = false;
  bool grows_ = false;  // Whether the tokenizer has tokens that the model has never learnt.
  std::optional<LoraProto> lora_;
  int64_t length_ = 0;
  Recipe recipe_;
};

}  // namespace

void Import(const ImportOptions& options) {
  InitLogging();
  Importer(options).Run();
}

}  // namespace lionet::huggingface
