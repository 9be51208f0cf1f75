#include "formats/huggingface/config.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "formats/huggingface/settings.h"
#include "job/excerpt.h"
#include "job/parse/formula.h"
#include "store/model_folder.h"

namespace lionet::huggingface {
namespace {

namespace fs = std::filesystem;

struct Family {
  std::vector<std::string> model_types;  // The first is also the name of its blocks.
  // These two are JSON, with transformers' defaults. Each constant becomes a `let`, and one that is
  // null follows from the others.
  const char* constants;
  const char* other_defaults;
  // Settings that the blocks have built in, with the values that they accept.
  const char* fixed;
  std::vector<std::string> projections = {"q_proj",    "k_proj",  "v_proj",   "o_proj",
                                          "gate_proj", "up_proj", "down_proj"};
};

const std::vector<Family> kFamilies = {
    {{"llama"},
     R"({"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
         "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null,
         "rms_norm_eps": 1e-6, "attention_dropout": 0.0, "attention_bias": false,
         "mlp_bias": false})",
     R"({"vocab_size": 32000, "max_position_embeddings": 2048, "tie_word_embeddings": false,
         "rope_theta": 1e4})",
     R"({"hidden_act": ["silu", "swish"]})"},
    {{"mistral"},
     R"({"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
         "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": null,
         "rms_norm_eps": 1e-6, "attention_dropout": 0.0, "sliding_window": 4096})",
     R"({"vocab_size": 32000, "max_position_embeddings": 131072, "tie_word_embeddings": false,
         "rope_theta": 1e4})",
     R"({"hidden_act": ["silu", "swish"]})"},
    {{"qwen2"},
     R"({"hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
         "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": null,
         "rms_norm_eps": 1e-6, "attention_dropout": 0.0, "sliding_window": 4096,
         "max_window_layers": 28})",
     R"({"vocab_size": 151936, "max_position_embeddings": 32768, "tie_word_embeddings": false,
         "rope_theta": 1e4, "use_sliding_window": false})",
     R"({"hidden_act": ["silu", "swish"]})"},
    {{"qwen3"},
     R"({"hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
         "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128,
         "rms_norm_eps": 1e-6, "attention_dropout": 0.0, "attention_bias": false,
         "sliding_window": 4096, "max_window_layers": 28})",
     R"({"vocab_size": 151936, "max_position_embeddings": 32768, "tie_word_embeddings": false,
         "rope_theta": 1e4, "use_sliding_window": false})",
     R"({"hidden_act": ["silu", "swish"]})"},
    {{"gemma3", "gemma3_text"},
     R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
         "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
         "rms_norm_eps": 1e-6, "attention_dropout": 0.0, "attention_bias": false,
         "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6})",
     R"({"vocab_size": 262208, "max_position_embeddings": 131072, "tie_word_embeddings": true,
         "rope_theta": 1e6, "rope_local_base_freq": 1e4})",
     R"({"hidden_activation": ["gelu_pytorch_tanh", "gelu_new"], "attn_logit_softcapping": [null],
         "final_logit_softcapping": [null], "use_bidirectional_attention": [false, null]})"},
    {{"gpt2"},
     R"({"n_positions": 1024, "n_embd": 768, "n_inner": null, "n_layer": 12, "n_head": 12,
         "layer_norm_epsilon": 1e-5, "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1,
         "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false})",
     R"({"vocab_size": 50257, "tie_word_embeddings": true})",
     R"({"activation_function": ["gelu_new", "gelu_pytorch_tanh"], "add_cross_attention": [false],
         "pruned_heads": [{}]})",
     {"c_attn", "c_proj", "c_fc"}},
};

// For every family.
constexpr const char* kFixed = R"({"quantization_config": [null], "is_causal": [true, null],
                                   "partial_rotary_factor": [1, null]})";

class ConfigReader : Settings {
 public:
  explicit ConfigReader(const fs::path& file) : Settings(file) {}

  ModelConfig Read() {
    const Family& family = FindFamily();
    // A model of images and text keeps the language model's settings apart.
    if (const Json text = Get("text_config"); text.is_object()) {
      for (const auto& [name, value] : text.items()) {
        if (name != "tie_word_embeddings" || !json().contains(name)) Set(name, value);
      }
    }
    CheckArchitecture();
    CheckFixed(kFixed);
    CheckFixed(family.fixed);
    constants_ = Json::parse(family.constants);
    defaults_ = Json::parse(family.other_defaults);
    SetDefaults(constants_);
    SetDefaults(defaults_);
    FillDerived();

    ModelConfig config{
        .family = family.model_types[0],
        .projections = family.projections,
        .constants = {},
        .vocab_size = Count("vocab_size"),
        .is_tied = Flag("tie_word_embeddings"),
        .max_length = Count(Has("n_positions") ? "n_positions" : "max_position_embeddings"),
        .width = Count(Has("n_embd") ? "n_embd" : "hidden_size"),
        .depth = Count(Has("n_layer") ? "n_layer" : "num_hidden_layers")};
    for (const auto& [name, usual] : constants_.items()) {
      const bool may_be_zero = name == "sliding_window" || name == "max_window_layers";
      config.Let(name, ConstantText(name, usual, may_be_zero ? 0 : 1));
    }
    if (Has("rope_theta")) {
      config.Let("rotary", Rotary("full_attention", "rope_theta"));
    }
    if (Has("rope_local_base_freq")) {
      config.Let("local_rotary", Rotary("sliding_attention", "rope_local_base_freq"));
    }
    return config;
  }

 private:
  // Whether the family reads that setting.
  bool Has(const char* name) const { return constants_.contains(name) || defaults_.contains(name); }

  const Family& FindFamily() const {
    std::vector<std::string> known;
    for (const Family& family : kFamilies) {
      for (const std::string& type : family.model_types) {
        if (Get("model_type") == type) return family;
        known.push_back(type);
      }
    }
    Refuse("model_type", fmt::format("and Lionet imports only {}, {} and timm's folders. Export "
                                     "any other model as ONNX, and import that",
                                     Join(known), Join(EncoderTypes())));
  }

  void CheckArchitecture() const {
    for (const Json& entry : Get("architectures")) {
      const std::string name = entry.is_string() ? entry.get<std::string>() : "";
      const auto ends = [&](const char* ending) { return name.ends_with(ending); };
      if (ends("ForCausalLM") || ends("ForConditionalGeneration") || ends("Model")) continue;
      Refuse("architectures", entry,
             "and of this family Lionet imports only models that predict the next token");
    }
  }

  void FillDerived() {
    const auto lacks = [&](const char* name) { return Has(name) && Get(name).is_null(); };
    if (lacks("num_key_value_heads")) Set("num_key_value_heads", Count("num_attention_heads"));
    if (lacks("head_dim")) Set("head_dim", Count("hidden_size") / Count("num_attention_heads"));
    if (lacks("n_inner")) Set("n_inner", 4 * Count("n_embd"));
    if (lacks("attention_dropout")) Set("attention_dropout", 0);
    if (lacks("sliding_window") || (Has("use_sliding_window") && !Flag("use_sliding_window"))) {
      Set("sliding_window", 0);
    }
    if (!Get("layer_types").is_null() && Has("num_hidden_layers")) ReadLayerTypes();
  }

  // The blocks choose a layer's window by a formula of its index, which must give the same list.
  void ReadLayerTypes() {
    const Json types = Get("layer_types");
    const int64_t depth = Count("num_hidden_layers");
    if (!types.is_array() || std::ssize(types) != depth) {
      Refuse("layer_types", types, "but must have an entry for each layer");
    }
    const auto first = [&](const char* type) -> int64_t {
      return std::find(types.begin(), types.end(), type) - types.begin();
    };
    const int64_t start = Has("max_window_layers") ? first("sliding_attention") : 0;
    const int64_t period = Has("sliding_window_pattern") ? first("full_attention") + 1 : depth + 1;
    Set("max_window_layers", start);
    Set("sliding_window_pattern", period);
    const bool has_window = Has("sliding_window") && Count("sliding_window", 0) > 0;
    for (int64_t i = 0; i < depth; ++i) {
      const bool slides = has_window && i >= start && (i + 1) % period != 0;
      if (types[i] == (slides ? "sliding_attention" : "full_attention")) continue;
      Refuse("layer_types", types, "which is not this family's pattern of windows");
    }
  }

  // transformers 4 has `rope_theta` and `rope_scaling`. Version 5 has both in `rope_parameters`,
  // which for a model with two kinds of layers has an entry for each kind.
  std::string Rotary(const std::string& kind, const char* theta_name) const {
    const auto object = [&](const char* name, const Json& value) {
      if (!value.is_object() && !value.is_null()) Refuse(name, value, "but must be an object");
      return value.is_null() ? Json::object() : value;
    };
    const Json scaling = object("rope_scaling", Get("rope_scaling"));
    Json rope = object("rope_parameters", Get("rope_parameters"));
    if (Has("rope_local_base_freq")) {
      rope = object("rope_parameters", rope.value(kind, Json()));
      if (kind == "full_attention") rope.update(scaling);
    } else if (!scaling.empty()) {
      rope = scaling;
    }
    for (const auto& [name, value] : rope.items()) {
      if (value.is_object()) Refuse("rope_parameters." + name, value, "but must be a plain value");
    }
    CheckFixed(rope, kFixed);
    const auto number = [&](const char* name, const Json& otherwise = {}) {
      return NumberText(Number(name, rope.value(name, otherwise)));
    };
    std::string text = fmt::format("{{ head_size: {} theta: {}", Count("head_dim"),
                                   number("rope_theta", Get(theta_name)));
    const Json type = rope.value("rope_type", rope.value("type", Json("default")));
    if (type != "default" && type != "linear" && type != "llama3") {
      Refuse("rope_type", type, "and Lionet can honour only default, linear and llama3");
    }
    if (type != "default") text += " factor: " + number("factor");
    if (type == "llama3") {
      const char* const original = "original_max_position_embeddings";
      if (!Get(original).is_null()) rope[original] = Get(original);
      text += fmt::format(" original_length: {} low_turns: {} high_turns: {}",
                          number(original, Get("max_position_embeddings")),
                          number("low_freq_factor"), number("high_freq_factor"));
    }
    return text + " }";
  }

  Json constants_;  // These two are the family's.
  Json defaults_;
};

}  // namespace

ModelConfig ReadModelConfig(const fs::path& folder) {
  if (std::optional<ModelConfig> encoder = ReadEncoderConfig(folder)) return *encoder;
  return ConfigReader(folder / "config.json").Read();
}

int64_t TokenizerSize(const fs::path& folder) {
  const fs::path file = folder / "tokenizer.json";
  if (!IsThere(file)) return 0;
  const Json tokenizer = ReadJsonObject(file);
  // A text model may keep its family's token for images, which no text has.
  const fs::path settings = folder / "tokenizer_config.json";
  const Json image =
      IsThere(settings) ? ReadJsonObject(settings).value("image_token", Json()) : Json();
  try {
    const Json& vocabulary = tokenizer.at("model").at("vocab");
    int64_t size = std::ssize(vocabulary);
    for (const Json& id : vocabulary) {
      if (id.is_number()) size = std::max<int64_t>(size, int64_t{id.get<uint32_t>()} + 1);
    }
    for (const Json& token : tokenizer.value("added_tokens", Json())) {
      if (token.at("content") == image) continue;
      size = std::max(size, int64_t{token.at("id").get<uint32_t>()} + 1);
    }
    return size;
  } catch (const Json::exception& error) {
    throw BadInput("{} is no tokenizer: {}", file.string(), Excerpt(error.what(), 200));
  }
}

}  // namespace lionet::huggingface
