// transformers' models of images and encoders of text. The defaults are those of its classes.
#include "formats/huggingface/encoder_config.h"

#include <algorithm>

#include "base/fail.h"
#include "job/parse/formula.h"

namespace lionet::huggingface {
namespace {

namespace fs = std::filesystem;

const std::vector<std::string> kBertProjections = {"query", "key", "value", "output.dense",
                                                   "intermediate.dense"};

// A narrow model needs a higher rate than one of the usual width.
double ForWidth(double rate, int64_t width) {
  return rate * std::clamp(768.0 / static_cast<double>(width), 1.0, 4.0);
}

void ReadText(Settings& config, const char* width, ModelConfig& model) {
  config.CheckFixed(R"({"position_embedding_type": ["absolute"], "is_decoder": [false, null],
                        "add_cross_attention": [false, null]})");
  model.vocab_size = config.Count("vocab_size");
  model.max_length = config.Count("max_position_embeddings");
  model.encoder->reads_text = true;
  model.encoder->rate = ForWidth(5e-5, config.Count(width));
  if (config.Get("pad_token_id").is_null()) config.Set("pad_token_id", 0);
  model.encoder->input.set_padding_index(static_cast<int32_t>(config.Count("pad_token_id", 0)));
}

void ReadBert(Settings& config, const fs::path& /*folder*/, ModelConfig& model) {
  config.SetDefaults({{"hidden_act", "gelu"}});
  AddConstants(config, R"({"vocab_size": 30522, "hidden_size": 768, "intermediate_size": 3072,
      "num_hidden_layers": 12, "num_attention_heads": 12, "max_position_embeddings": 512,
      "type_vocab_size": 2, "layer_norm_eps": 1e-12, "hidden_dropout_prob": 0.1,
      "attention_probs_dropout_prob": 0.1})",
               model);
  if (config.Get("classifier_dropout").is_null()) {
    config.Set("classifier_dropout", config.Get("hidden_dropout_prob"));
  }
  AddConstants(config, R"({"classifier_dropout": 0.1})", model);
  AddActivation(config, "hidden_act", model);
  ReadText(config, "hidden_size", model);
  model.projections = kBertProjections;
}

void ReadRoberta(Settings& config, const fs::path& folder, ModelConfig& model) {
  config.SetDefaults({{"vocab_size", 50265}, {"pad_token_id", 1}});
  ReadBert(config, folder, model);
  model.Let("pad_token_id", config.Count("pad_token_id", 0));
  model.max_length -= config.Count("pad_token_id", 0) + 1;
  model.encoder->rate /= 2;  // At BERT's rate, it often fails to learn.
}

// Sinusoidal positions are stored in the table as learnt ones are.
void ReadDistilBert(Settings& config, const fs::path& /*folder*/, ModelConfig& model) {
  config.SetDefaults({{"activation", "gelu"}});
  AddConstants(config, R"({"vocab_size": 30522, "dim": 768, "hidden_dim": 3072, "n_layers": 6,
      "n_heads": 12, "max_position_embeddings": 512, "dropout": 0.1, "attention_dropout": 0.1,
      "seq_classif_dropout": 0.2})",
               model);
  model.Let("layer_norm_eps", 1e-12);
  model.Let("classifier_dropout", config.Number("dropout"));
  AddActivation(config, "activation", model);
  ReadText(config, "dim", model);
  model.projections = {"q_lin", "k_lin", "v_lin", "out_lin", "lin1", "lin2"};
}

void ReadPatches(Settings& config, const fs::path& folder, const char* processor,
                 ModelConfig& model) {
  config.CheckFixed(R"({"head_dim": [null]})");
  config.SetDefaults({{"hidden_act", "gelu"}, {"image_size", 224}, {"num_channels", 3}});
  const std::vector<int64_t> patch = config.Counts("patch_size", 2, 2);
  if (patch[0] != patch[1]) config.Refuse("patch_size", "and Lionet can honour only a square");
  model.Let("patch_size", patch[0]);
  AddConstants(config, R"({"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
      "qkv_bias": true, "layer_norm_eps": 1e-12, "hidden_dropout_prob": 0.0,
      "attention_probs_dropout_prob": 0.0})",
               model);
  AddActivation(config, "hidden_act", model);
  const std::vector<int64_t> size = config.Counts("image_size", 2, 2);
  const StoreProto& input = model.encoder->input =
      ReadImageProcessor(folder, processor, {config.Count("num_channels"), size[0], size[1]});
  model.max_length = 1 + input.shape(1) / patch[0] * (input.shape(2) / patch[0]);
  model.projections = kBertProjections;
}

void ReadVit(Settings& config, const fs::path& folder, ModelConfig& model) {
  config.SetDefaults({{"patch_size", 16}});
  ReadPatches(config, folder, "ViT", model);
  AddConstants(config, R"({"intermediate_size": 3072})", model);
  model.encoder->rate = ForWidth(5e-5, config.Count("hidden_size"));
}

void ReadDinov2(Settings& config, const fs::path& folder, ModelConfig& model) {
  config.SetDefaults({{"patch_size", 14}, {"layer_norm_eps", 1e-6}, {"mlp_ratio", 4}});
  ReadPatches(config, folder, "Bit", model);
  AddConstants(config, R"({"image_size": 224, "drop_path_rate": 0.0, "use_swiglu_ffn": false})",
               model);
  const bool is_gated = config.Flag("use_swiglu_ffn");
  const double inner = std::floor(config.Number("hidden_size") * config.Number("mlp_ratio"));
  model.Let("intermediate_size",
            NumberText(is_gated ? std::ceil(std::floor(inner * 2 / 3) / 8) * 8 : inner));
  model.Let("image_height", model.encoder->input.shape(1));
  model.Let("image_width", model.encoder->input.shape(2));
  model.projections.back() = is_gated ? "weights_in" : "fc1";
  model.projections.emplace_back(is_gated ? "weights_out" : "fc2");
  // Its features are lost at a ViT's rate.
  model.encoder->rate = ForWidth(1e-5, config.Count("hidden_size"));
}

void ReadResNet(Settings& config, const fs::path& folder, ModelConfig& model) {
  config.SetDefaults(Json::parse(R"({"hidden_act": "relu", "layer_type": "bottleneck",
      "num_channels": 3, "depths": [3, 4, 6, 3], "hidden_sizes": [256, 512, 1024, 2048]})"));
  AddConstants(config, R"({"embedding_size": 64, "downsample_in_first_stage": false,
      "downsample_in_bottleneck": false})",
               model);
  model.Let("bottleneck", config.Choice("layer_type", {"basic", "bottleneck"}) == 1);
  AddStages(config, "depths", "hidden_sizes", 1, model);
  AddActivation(config, "hidden_act", model);
  model.encoder->input =
      ReadImageProcessor(folder, "ConvNext", {config.Count("num_channels"), 224, 224});
  model.encoder->rate = 2e-4;
}

struct Family {
  const char* model_type;
  const char* blocks;
  const char* classes;  // The start of the names of transformers' classes.
  void (*read)(Settings&, const fs::path&, ModelConfig&);
  const char* without_head = "hidden_states";
};

constexpr Family kFamilies[] = {
    {"bert", "bert", "Bert", ReadBert},
    {"roberta", "roberta", "Roberta", ReadRoberta},
    {"xlm-roberta", "roberta", "XLMRoberta", ReadRoberta},
    {"distilbert", "distilbert", "DistilBert", ReadDistilBert},
    {"vit", "vit", "ViT", ReadVit},
    {"dinov2", "dinov2", "Dinov2", ReadDinov2},
    {"resnet", "resnet", "ResNet", ReadResNet, "resnet_maps"},
};

void ReadHead(Settings& config, const Family& family, Encoder& encoder) {
  const std::string classes = family.classes;
  encoder.classifier =
      classes + (encoder.reads_text ? "ForSequenceClassification" : "ForImageClassification");
  encoder.body = std::string(family.blocks) + ".";
  const Json names = config.Get("architectures");
  const Json name = names.is_array() && !names.empty() ? names[0] : Json(classes + "Model");
  config.SetDefaults({{"num_labels", 2}, {"tie_word_embeddings", true}});
  const Json labels = config.Get("id2label");
  const int64_t count = labels.empty() ? config.Count("num_labels", 0) : std::ssize(labels);
  if (name == classes + "Model") {
    encoder.head = family.without_head;
  } else if (name == encoder.classifier) {
    encoder.head = std::string(family.blocks) + "_classifier";
    encoder.labels = count;
    const Json problem = config.Get("problem_type");
    if (count > 1 && problem != "regression") encoder.loss = "kSoftmaxLoss";
    if (count > 1 && problem == "multi_label_classification") encoder.loss = "kSigmoidLoss";
  } else if (encoder.reads_text && name == classes + "ForTokenClassification") {
    encoder.head = "token_classifier";
    encoder.labels = count;
  } else if (encoder.reads_text && config.Flag("tie_word_embeddings") &&
             (name == classes + "ForMaskedLM" || name == classes + "ForPreTraining")) {
    encoder.head = std::string(family.blocks) + "_masked_lm";
  }
}

}  // namespace

void AddConstants(Settings& settings, const char* defaults, ModelConfig& model) {
  const Json usual = Json::parse(defaults);
  settings.SetDefaults(usual);
  for (const auto& [name, value] : usual.items())
    model.Let(name, settings.ConstantText(name, value));
}

void AddActivation(const Settings& settings, const std::string& name, ModelConfig& model) {
  constexpr const char* kLayers[] = {"kGELU", "kGELU", "kGELU", "kGELU",
                                     "kReLU", "kSiLU", "kSiLU", "kHardSwish"};
  const size_t choice = settings.Choice(name, {"gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh",
                                               "relu", "silu", "swish", "hardswish"});
  model.Let("activation", kLayers[choice]);
  model.Let("gelu_tanh", choice >= 1 && choice <= 3);
}

void AddStages(const Settings& settings, const std::string& depths, const std::string& widths,
               size_t fewest, ModelConfig& model) {
  constexpr size_t kStages = 4;
  std::vector<int64_t> blocks = settings.Counts(depths, fewest, kStages);
  std::vector<int64_t> channels = settings.Counts(widths, blocks.size(), blocks.size());
  blocks.resize(kStages);
  channels.resize(kStages);
  for (size_t i = 0; i < kStages; ++i) {
    model.Let(fmt::format("depth{}", i + 1), blocks[i]);
    model.Let(fmt::format("width{}", i + 1), channels[i]);
  }
}

std::optional<ModelConfig> ReadEncoderConfig(const fs::path& folder) {
  Settings config(folder / "config.json");
  const Json type = config.Get("model_type");
  if (config.Get("architecture").is_string() && (type.is_null() || type == "timm_wrapper")) {
    return ReadTimmConfig(config);
  }
  for (const Family& family : kFamilies) {
    if (type != family.model_type) continue;
    // `auto_map` names code in the folder, which takes the place of the family's.
    config.CheckFixed(R"({"quantization_config": [null], "pruned_heads": [{}, null],
                          "auto_map": [null], "is_causal": [false, null]})");
    ModelConfig model{.family = family.blocks, .encoder = Encoder()};
    family.read(config, folder, model);
    ReadHead(config, family, *model.encoder);
    return model;
  }
  return std::nullopt;
}

std::vector<std::string> EncoderTypes() {
  std::vector<std::string> types;
  for (const Family& family : kFamilies) types.emplace_back(family.model_type);
  return types;
}

Json WithClasses(Json config, const Encoder& encoder, const std::vector<std::string>& classes) {
  for (const char* name : {"id2label", "label2id", "num_labels", "_num_labels", "labels",
                           "label_names", "label_descriptions", "finetuning_task"}) {
    config.erase(name);
  }
  if (encoder.classifier.empty()) {  // It is timm's.
    for (const char* inner : {"pretrained_cfg", "model_args"}) {
      if (!config.contains(inner) || !config[inner].is_object()) continue;
      for (const char* name :
           {"num_classes", "label_offset", "label_names", "label_descriptions"}) {
        config[inner].erase(name);
      }
    }
    config.update({{"num_classes", classes.size()}, {"label_names", classes}});
    return config;
  }
  config["architectures"] = Json::array({encoder.classifier});
  config["problem_type"] = "single_label_classification";
  for (size_t label = 0; label < classes.size(); ++label) {
    config["id2label"][std::to_string(label)] = classes[label];
    config["label2id"][classes[label]] = label;
  }
  return config;
}

}  // namespace lionet::huggingface
