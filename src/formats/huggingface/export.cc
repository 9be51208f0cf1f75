#include "formats/huggingface/export.h"

#include <algorithm>
#include <ranges>

#include "base/fail.h"
#include "data/class_names.h"
#include "driver/weights.h"
#include "formats/huggingface/adapter.h"
#include "formats/huggingface/encoder_config.h"
#include "formats/huggingface/folder_writer.h"
#include "formats/huggingface/text_settings.h"
#include "job/excerpt.h"
#include "job/lora.h"
#include "launch/console.h"
#include "predict/question.h"
#include "store/model_folder.h"

namespace lionet::huggingface {
namespace {

namespace fs = std::filesystem;

// What goes with the weights, where the source has it.
constexpr const char* kModelFiles[] = {"generation_config.json", "preprocessor_config.json",
                                       "processor_config.json"};
constexpr const char* kTokenizerFiles[] = {"tokenizer.json",
                                           "tokenizer_config.json",
                                           "special_tokens_map.json",
                                           "vocab.json",
                                           "added_tokens.json",
                                           "merges.txt",
                                           "tokenizer.model",
                                           "chat_template.jinja",
                                           "chat_template.json",
                                           "additional_chat_templates",
                                           "vocab.txt",
                                           "sentencepiece.bpe.model"};
constexpr const char* kSentenceFiles[] = {"modules.json", "sentence_bert_config.json",
                                          "config_sentence_transformers.json"};

// transformers loads all weights as the type that config.json names, and bf16 would round much of
// what training has changed away.
void AskForFloat32(Json& config) {
  for (const char* name : {"dtype", "torch_dtype"}) {
    if (config.contains(name)) config[name] = "float32";
  }
  if (config.value("text_config", Json()).is_object()) AskForFloat32(config["text_config"]);
}

class Exporter {
 public:
  Exporter(const Job& job, const std::optional<Saved>& saved, const fs::path& output)
      : job_(job), source_(SourceFolder(job)), folder_(output) {
    BuildPredictingNet(job, PhaseToRun(job), table_);
    const std::vector<StateTensor> wanted = ParameterTensors(table_);
    trained_ = saved ? FindWeights(job, *saved, wanted)
                     : FindWeights(job, ReadStartingWeights(job, table_), wanted);
    io_.emplace(job, wanted, trained_);
    published_ = OpenModelFolder(source_).tensors;
    if (const std::optional<ModelConfig> model = ReadEncoderConfig(source_))
      encoder_ = model->encoder;
    const auto is_known = [&](const std::string& name) {
      return table_.Find(name) != nullptr && !IsNew(*table_.Find(name));
    };
    for (const auto& entry : published_) {
      if (const auto name = PublishedName(entry.first, is_known)) {
        stored_names_[*name] = entry.first;
      }
    }
    for (const Parameter& parameter : table_.parameters()) CheckIsPublished(parameter);
  }

  void WriteModel() {
    if (HasNewHead()) ReplaceHead();
    Outputs outputs;
    for (const auto& [name, tensor] : published_) outputs[name] = {tensor};
    for (const auto& [name, stored] : stored_names_) {
      const Parameter& parameter = *table_.Find(name);
      const bool is_adapted = table_.Find(Layer(parameter) + std::string(kLoraA)) != nullptr &&
                              parameter.spec.shape.size() == 2;
      if (is_adapted) {
        outputs[stored] = {{parameter.spec.shape}, WithAdapter(parameter)};
      } else if (IsChanged(parameter)) {
        outputs[stored] = Trained(parameter);
      }
    }
    // A tied head's second copy would be stale.
    const auto is_head = [](const std::string& name) { return name == kHeadWeights; };
    std::erase_if(outputs, [&](const auto& entry) {
      return encoder_ ? IsTiedCopy(entry.first) : is_tied() && PublishedName(entry.first, is_head);
    });
    if (!encoder_) ReportUnused(outputs);
    folder_.WriteTensors(kModelWeightsFile, outputs);
    Json config = encoder_ ? EncoderConfig() : LanguageModelConfig();
    if (std::ranges::any_of(outputs, [](const auto& entry) { return bool{entry.second.read}; })) {
      AskForFloat32(config);
    }
    folder_.WriteText("config.json",
                      config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
    if (encoder_ && !HasNewHead()) {
      for (const char* name : kSentenceFiles) folder_.CopyIfThere(source_ / name);
      for (const fs::path& module : SentenceModuleFolders(source_)) folder_.CopyIfThere(module);
    }
    for (const char* name : kModelFiles) folder_.CopyIfThere(source_ / name);
    Finish();
  }

  void WriteAdapter() {
    // PEFT finds an adapter's place by its module's name, and passes over any that it does not
    // find.
    if (encoder_ && !encoder_->reads_text && !encoder_->classifier.empty()) {
      throw BadInput(
          "the modules of {} have other names in transformers 5 than in its files, so PEFT would "
          "not load their adapters; use --format huggingface, which merges them",
          encoder_->classifier);
    }
    // PEFT wraps the model twice. A model of images and text has its language model further in.
    const bool is_inner = ReadJsonObject(source_ / "config.json").contains("text_config");
    const auto module = [&](const std::string& name) {
      return is_inner && name.starts_with("model.") ? "model.language_model" + name.substr(5)
                                                    : name;
    };
    const std::string wrapper = "base_model.model.";
    Outputs outputs;
    std::vector<std::string> layers;
    std::set<std::string> whole;  // An encoder's modules that have changed.
    bool inputs_first = false;
    for (const Parameter& parameter : table_.parameters()) {
      const std::string layer = Layer(parameter);
      const bool is_adapted = table_.Find(layer + std::string(kLoraA)) != nullptr;
      if (is_adapted && parameter.spec.shape.size() == 2) {
        layers.push_back(module(layer));
        inputs_first = parameter.spec.inputs_first;
      }
      if (!parameter.spec.is_adapter && !IsChanged(parameter)) continue;
      if (encoder_ && !parameter.spec.is_adapter) whole.insert(layer);
      const std::string name =
          module(layer) + (is_adapted ? ".base_layer" : "") + parameter.name.substr(layer.size());
      outputs[wrapper + name] = Trained(parameter);
    }
    folder_.WriteTensors(kAdapterWeightsFile, outputs);
    folder_.WriteText(kAdapterConfigFile,
                      AdapterConfigText(lora(), layers, inputs_first, fs::absolute(source_),
                                        encoder_ ? std::optional(whole) : std::nullopt));
    Finish();
  }

 private:
  static fs::path SourceFolder(const Job& job) {
    if (!job.proto().has_model_path()) {
      throw BadInput(
          "{} has no `model_path`, the Hugging Face folder whose settings an export carries on. "
          "`lionet import FOLDER` writes a job that has one",
          job.source().path);
    }
    fs::path folder = job.ResolveInput(job.proto().model_path());
    if (IsThere(folder / "config.json")) return folder;
    throw BadInput(
        "{}: the model's folder {} has no config.json; if it has moved, set `model_path`",
        job.Where(job.proto(), "model_path"), folder.string());
  }

  // Its name without the last part.
  static std::string Layer(const Parameter& parameter) {
    return parameter.name.substr(0, parameter.name.rfind('.'));
  }

  const LoraProto& lora() const { return job_.proto().neuralnet().lora(); }
  bool is_tied() { return table_.Find(kHeadWeights) == nullptr; }

  int64_t VocabSize() const {
    for (const LayerProto& layer : job_.proto().neuralnet().layer()) {
      if (layer.has_embedding_conf()) return layer.embedding_conf().vocab_size();
    }
    throw BadInput("{} has no kEmbedding, and so is no language model", job_.source().path);
  }

  bool IsNew(const Parameter& parameter) const { return encoder_ && parameter.conf->fresh(); }
  bool HasNewHead() const {
    return std::ranges::any_of(table_.parameters(),
                               [&](const Parameter& one) { return IsNew(one); });
  }

  // The class with a classifier knows its tensors by the net's names. Of the others that were
  // published, it has only buffers that no net here needs.
  void ReplaceHead() {
    FileTensors kept;
    for (const auto& [stored, tensor] : published_) {
      if (!stored.ends_with("num_batches_tracked") && !stored.ends_with("mask_token")) continue;
      kept[stored.starts_with(encoder_->body) ? stored : encoder_->body + stored] = tensor;
    }
    for (const Parameter& parameter : table_.parameters()) {
      if (parameter.spec.is_adapter) continue;
      const std::string& name = parameter.name;
      kept[name] = IsNew(parameter) ? trained_.at(name) : published_.at(stored_names_.at(name));
      stored_names_[name] = name;
    }
    published_ = std::move(kept);
  }

  // Whether it is what a head that predicts words shares with another parameter.
  static bool IsTiedCopy(const std::string& stored) {
    return stored.ends_with(".decoder.weight") || stored.ends_with(".decoder.bias") ||
           stored == "vocab_projector.weight";
  }

  // config.json describes the net only while each parameter has its place in the source.
  void CheckIsPublished(const Parameter& parameter) const {
    if (IsNew(parameter)) return;
    if (parameter.spec.is_adapter) {
      const std::string layer = parameter.name.substr(0, parameter.name.size() - kLoraA.size());
      if (stored_names_.contains(layer + ".weight")) return;
      throw BadInput("the adapter of layer '{}' cannot be exported: {} has no matrix of that name",
                     layer, source_.string());
    }
    if (const auto stored = stored_names_.find(parameter.name); stored != stored_names_.end()) {
      Shape shape = published_.at(stored->second).shape;
      if (!encoder_ && !shape.empty() && parameter.spec.shape[0] == VocabSize())
        shape[0] = VocabSize();
      if (FitsShape(shape, parameter.spec.shape)) return;
    }
    throw BadInput(
        "the net is not the model of {}, which has no '{}' of {}. Export it as .safetensors",
        source_.string(), parameter.name, ToString(parameter.spec.shape));
  }

  bool IsChanged(const Parameter& parameter) const {
    return IsNew(parameter) || trained_.at(parameter.name).checksum !=
                                   published_.at(stored_names_.at(parameter.name)).checksum;
  }

  // A published table of positions may have a further axis of size 1.
  Output Trained(const Parameter& parameter) const {
    Shape shape = parameter.spec.shape;
    if (const auto stored = stored_names_.find(parameter.name); stored != stored_names_.end()) {
      const Shape& published = published_.at(stored->second).shape;
      if (FitsShape(published, shape)) shape = published;
    }
    return {{shape}, io_->Reader(parameter, 0)};
  }

  RangeReader WithAdapter(const Parameter& matrix) {
    const auto whole = [&](std::string_view ending) {
      const Parameter& parameter = *table_.Find(Layer(matrix) + std::string(ending));
      std::vector<float> values(ElementCount(parameter.spec.shape));
      io_->Reader(parameter, 0)(0, values);
      return values;
    };
    return Merged(matrix.spec, io_->Reader(matrix, 0), whole(kLoraA), whole(kLoraB), lora());
  }

  // A model of images has such tensors, but so does a net that has lost some of its layers.
  void ReportUnused(Outputs outputs) const {
    for (const auto& entry : stored_names_) outputs.erase(entry.second);
    std::vector<std::string> names;
    for (const auto& entry : outputs) names.push_back(Excerpt(entry.first));
    if (names.empty()) return;
    PrintLine("Copied unchanged, as the net has no such parameter: " + SomeNames(names));
  }

  Json LanguageModelConfig() {
    Json config = ReadJsonObject(source_ / "config.json");
    Json& text = config.value("text_config", Json()).is_object() ? config["text_config"] : config;
    text["vocab_size"] = VocabSize();
    text["tie_word_embeddings"] = is_tied();
    config["tie_word_embeddings"] = is_tied();
    return config;
  }

  Json EncoderConfig() {
    Json config = ReadJsonObject(source_ / "config.json");
    const auto& known = FindQuestion(job_, PhaseToRun(job_), std::nullopt).facts().class_name();
    std::vector<std::string> classes(known.begin(), known.end());
    if (!HasNewHead() && (classes.empty() || classes == ReadClassNames(source_ / "config.json"))) {
      return config;
    }
    // The scores' bias is the last parameter. Classes without names go by their numbers.
    const auto last =
        std::ranges::find_if(std::views::reverse(table_.parameters()),
                             [](const Parameter& one) { return !one.spec.is_adapter; });
    while (std::ssize(classes) < last->spec.shape[0])
      classes.push_back(std::to_string(classes.size()));
    return WithClasses(std::move(config), *encoder_, classes);
  }

  void Finish() const {
    fs::path tokenizer = source_;
    for (const LayerProto* layer : job_.Layers(kTrain)) {
      if (!layer->store_conf().has_tokenizer_path()) continue;
      tokenizer = job_.ResolveInput(layer->store_conf().tokenizer_path());
    }
    for (const char* name : kTokenizerFiles) folder_.CopyIfThere(tokenizer / name);
    folder_.Commit();
  }

  const Job& job_;
  fs::path source_;
  FolderWriter folder_;
  ParameterTable table_{0};
  FileTensors trained_;  // By the net's names.
  std::optional<StateIo> io_;
  std::optional<Encoder> encoder_;
  FileTensors published_;                            // By the source's names.
  std::map<std::string, std::string> stored_names_;  // From the net's to the source's.
};

}  // namespace

void ExportModel(const Job& job, const std::optional<Saved>& saved, const fs::path& output) {
  Exporter(job, saved, output).WriteModel();
  PrintLine("Wrote the model to " + output.string());
}

void ExportAdapter(const Job& job, const std::optional<Saved>& saved, const fs::path& output) {
  if (!job.proto().neuralnet().has_lora()) {
    throw BadInput("{} has no `lora`, and so no adapters; use --format huggingface",
                   job.source().path);
  }
  Exporter(job, saved, output).WriteAdapter();
  PrintLine("Wrote the adapters to " + output.string());
}

}  // namespace lionet::huggingface
