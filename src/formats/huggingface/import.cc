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
#include "job/excerpt.h"
#include "job/parse/includes.h"
#include "launch/console.h"
#include "predict/output_file.h"
#include "predict/question.h"
#include "store/model_folder.h"

namespace lionet::huggingface {
namespace {

namespace fs = std::filesystem;

// As a string of a job file.
std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char byte : text) {
    const bool is_special = byte < ' ' || byte == '"' || byte == '\\' || byte == '$';
    quoted += is_special ? fmt::format("\\{:03o}", byte) : std::string(1, static_cast<char>(byte));
  }
  return quoted + '"';
}

// One string, or a list of them.
std::string QuotedList(std::vector<std::string> texts) {
  for (std::string& text : texts) text = Quoted(text);
  return texts.size() == 1 ? texts[0] : "[" + Join(texts) + "]";
}

// The job names its files so, to run from any working directory. A pattern stays one.
fs::path Absolute(const fs::path& path) {
  if (path.empty()) throw BadInput("the name of a file or folder is empty");
  std::error_code absent;
  const fs::path whole = fs::absolute(path);
  const bool climbs = std::ranges::count(whole, "..") > 0;
  const fs::path plain = climbs ? fs::weakly_canonical(whole, absent) : whole.lexically_normal();
  return plain.has_filename() ? plain : plain.parent_path();
}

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
    recipe_ = data_.empty() ? RecipeWithoutData(model_)
                            : FineTuningRecipe(model_, Measure(data_), lora_.has_value());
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
    std::vector<std::string> read = data_;
    if (test_data_) read.push_back(*test_data_);
    CheckOutputFile(options_.output, read);
    if (!IsThere(options_.output)) return;
    if (!options_.overwrite) {
      throw BadInput("{} exists; name another --output, or add --overwrite", options_.output);
    }
    // An earlier job may lie in the model's folder, but nothing else there is replaced.
    if (fs::path(options_.output).extension() == ".conf") return;
    throw BadInput("{} exists, and --overwrite replaces only a .conf file", options_.output);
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
      return {.documents = tokens / (10 * RecipeWithoutData(model_).length),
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

  // It names the workspace, which must not be the model's folder or the data's.
  std::string Name() const {
    const std::string name = fs::path(options_.output).stem();
    std::vector<std::string> taken = data_;
    taken.insert(taken.end(), {folder_, adapter_.value_or(""), test_data_.value_or("")});
    const auto is_namesake = [&](const fs::path& path) { return path.filename() == name; };
    return std::ranges::any_of(taken, is_namesake) ? name + "-tuned" : name;
  }

  std::string InputText(const std::vector<std::string>& paths, const std::string& phases,
                        double hold_out) const {
    std::string store;
    const auto add = [&](const char* field, const std::vector<std::string>& values) {
      if (!values.empty()) store += fmt::format("      {}: {}\n", field, QuotedList(values));
    };
    if (!paths.empty()) {
      add("path", {paths[0]});
      add("more_path", {paths.begin() + 1, paths.end()});
    }
    if (has_tokenizer_) add("tokenizer_path", {folder_});
    return fmt::format(
        "  layer {{\n"
        "    name: \"text\" type: kText{}\n"
        "    store_conf {{\n"
        "{}      shape: $context batchsize: {}{}\n"
        "    }}\n"
        "  }}\n",
        phases.empty() ? "" : " include: " + phases, store, recipe_.batch,
        hold_out > 0 ? fmt::format(" hold_out: {:.2g}", hold_out) : "");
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
    const char* const trained = recipe_.hold_out > 0 ? "[kTrain, kVal]" : "kTrain";
    text += InputText(data_, test_data_ ? trained : "", recipe_.hold_out);
    if (test_data_) text += InputText({*test_data_}, "kTest", 0);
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
      text += recipe_.settings + MemorySettings(recipe_, lora_ && is_bfloat16_) + "\n";
    }
    const auto let = [&](std::string_view name, const auto& value) {
      text += fmt::format("let {}: {}\n", name, value);
    };
    let("context", recipe_.length);
    let("vocab_size", model_.vocab_size);
    let("tie_word_embeddings", model_.is_tied);
    let("lora_with_embeddings", grows_);
    for (const auto& [name, value] : model_.constants) let(name, value);
    return text + fmt::format("include {}\n\n", Quoted(model_.family)) + NetText();
  }

  // Reads the job back, builds its net, and fits the weights to it.
  void Verify(const std::string& text) const {
    try {
      JobSource source;
      source.path = options_.output;
      source.text = SpliceIncludes(source.path, text);
      source.is_written_out = true;  // No line of a job that is not yet written helps in a message.
      const Job job(source);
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
  Recipe recipe_;
};

}  // namespace

void Import(const ImportOptions& options) {
  InitLogging();
  Importer(options).Run();
}

}  // namespace lionet::huggingface
