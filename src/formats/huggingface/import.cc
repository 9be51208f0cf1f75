#include "formats/huggingface/import.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/logging.h"
#include "base/text.h"
#include "driver/weights.h"
#include "formats/huggingface/adapter.h"
#include "formats/huggingface/job_parts.h"
#include "formats/imported_job.h"
#include "job/excerpt.h"
#include "launch/console.h"
#include "predict/question.h"
#include "store/model_folder.h"

namespace lionet::huggingface {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMicroBatchTokens = 2048;

class Importer {
 public:
  explicit Importer(const ImportOptions& options)
      : options_(options), folder_(Absolute(options.model)) {
    if (options.adapter) adapter_ = Absolute(*options.adapter);
    if (!adapter_ && IsThere(folder_ / kAdapterConfigFile) && !IsThere(folder_ / "config.json")) {
      options_.adapter = adapter_ = folder_;
      folder_ = Absolute(BaseOfAdapter(folder_));
    }
  }

  void Run() {
    CheckOptions();
    model_ = ReadModelConfig(folder_);
    const FileTensors tensors = OpenModelFolder(folder_).tensors;
    ReadWeights(tensors);
    if (options_.lora) {
      if (model_.projections.empty()) {
        throw BadInput(
            "{} has no inner products for --lora to adapt. To train only its head, leave that out, "
            "and give `frozen: true` to the job's `use {}`",
            folder_.string(), model_.family);
      }
      lora_.emplace().set_rank(*options_.lora);
      lora_->set_alpha(2.0F * *options_.lora);
      for (const std::string& name : model_.projections) lora_->add_layer("*." + name);
    }
    if (adapter_) ReadAdapter();
    parts_ = model_.encoder ? EncoderParts(folder_, options_, tensors, model_)
                            : LanguageModelParts(folder_, options_, model_);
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
    if (options_.data.empty() && !options_.Files().empty()) {
      throw BadInput(
          "--test-data and labels go with --data. To score a model alone, use `lionet test "
          "--input`");
    }
    CheckJobFile(options_.output, options_.overwrite, options_.Files());
  }

  void ReadWeights(const FileTensors& tensors) {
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

  // Its layers are those that it has matrices for.
  void ReadAdapter() {
    if (model_.encoder) {
      throw BadInput(
          "Lionet loads only a language model's adapters. Merge {} with PEFT's merge_and_unload, "
          "and import that model",
          adapter_->string());
    }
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

  std::string Name() const {
    std::vector<std::string> read = options_.Files();
    read.insert(read.end(), {folder_, adapter_.value_or(folder_)});
    return JobName(options_.output, read);
  }

  std::string NetText() const {
    std::string text = "neuralnet {\n";
    if (!options_.data.empty()) text += "  bias_defaults { wd_scale: 0 }\n";
    if (lora_) {
      const float dropout = lora_->dropout_ratio();
      text +=
          fmt::format("  lora {{\n    rank: {} alpha: {}{}\n    layer: {}\n  }}\n", lora_->rank(),
                      lora_->alpha(), dropout > 0 ? fmt::format(" dropout_ratio: {}", dropout) : "",
                      QuotedList({lora_->layer().begin(), lora_->layer().end()}));
    }
    return text + parts_.layers + "}\n";
  }

  std::string JobText() const {
    std::vector<std::string> weights = {folder_};
    weights.insert(weights.end(), parts_.more_weights.begin(), parts_.more_weights.end());
    if (adapter_) weights.push_back(*adapter_ / kAdapterWeightsFile);
    std::string text =
        fmt::format("# Imported from {}.\nname: {}\nmodel_path: {}\ncheckpoint_path: {}\n\n",
                    Excerpt(folder_.filename().string()), Quoted(Name()), Quoted(folder_.string()),
                    QuotedList(weights));
    if (!options_.data.empty()) {
      text +=
          fmt::format("{}precision: \"fastest\"\nmicro_batch: {}\n{}\n", parts_.recipe,
                      std::max<int64_t>(kMicroBatchTokens / std::max<int64_t>(parts_.tokens, 1), 1),
                      lora_ && is_bfloat16_ ? "frozen_format: kFrozenBfloat16\n" : "");
    }
    for (const auto& [name, value] : model_.constants) {
      text += fmt::format("let {}: {}\n", name, value);
    }
    return text + fmt::format("include {}\n\n", Quoted(model_.family)) + NetText();
  }

  // Reads the job back, builds its net, and fits the weights to it.
  void Verify(const std::string& text) const {
    try {
      const Job job = UnwrittenJob(options_.output, text);
      ParameterTable table(0);
      BuildPredictingNet(job, kTrain, table);
      const StartingWeights start = ReadStartingWeights(job, table);
      std::vector<StateTensor> wanted = ParameterTensors(table);
      std::erase_if(wanted, [](const StateTensor& one) { return one.parameter->conf->fresh(); });
      FindWeights(job, start, wanted);
      if (adapter_) VerifyAdapter(start, table);
    } catch (const Error& error) {
      throw Error(error.kind(),
                  fmt::format("{} does not make a sound job: {}", folder_.string(), error.what()));
    }
  }

  // An adapter that loads only in part would give other answers.
  void VerifyAdapter(const StartingWeights& start, ParameterTable& table) const {
    for (const std::string& stored : adapter_tensors_) {
      const auto name = PublishedName(stored, [&](const std::string& known) {
        return table.Find(known) != nullptr || known == kHeadWeights;
      });
      if (!name || start.misfits.contains(*name)) RefuseAdapterTensor(stored);
    }
    for (const Parameter& parameter : table.parameters()) {
      if (!start.IsNewAdapter(parameter)) continue;
      throw BadInput("{} lacks {}", adapter_->string(), parameter.name);
    }
  }

  ImportOptions options_;
  fs::path folder_;
  std::optional<fs::path> adapter_;
  std::vector<std::string> adapter_tensors_;
  ModelConfig model_;
  bool is_bfloat16_ = false;
  std::optional<LoraProto> lora_;
  JobParts parts_;
};

}  // namespace

void Import(const ImportOptions& options) {
  InitLogging();
  Importer(options).Run();
}

}  // namespace lionet::huggingface
