// timm's config.json gives an architecture by its name, which stands for arguments of a class, and
// then any `model_args` that differ from those.
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "formats/huggingface/encoder_config.h"
#include "job/parse/formula.h"

namespace lionet::huggingface {
namespace {

// Reads a name from its start, part by part.
struct Name {
  bool Take(std::string_view part) {
    if (!rest.starts_with(part)) return false;
    rest.remove_prefix(part.size());
    return true;
  }
  // 0 if none comes next.
  int TakeNumber() {
    int number = 0;
    rest.remove_prefix(std::from_chars(rest.data(), rest.data() + rest.size(), number).ptr -
                       rest.data());
    return number;
  }

  std::string_view rest;
};

// As in resnet50d, resnet50_gn, resnext50_32x4d and wide_resnet50_2. Null for any other name.
Json ResNetArguments(Name name) {
  const Json layers = Json::parse(R"({"10": [1, 1, 1, 1], "14": [1, 1, 1, 1], "18": [2, 2, 2, 2],
      "26": [2, 2, 2, 2], "34": [3, 4, 6, 3], "50": [3, 4, 6, 3], "101": [3, 4, 23, 3],
      "152": [3, 8, 36, 3], "200": [3, 24, 36, 3]})");
  const bool is_wide = name.Take("wide_");
  const bool has_groups = name.Take("resnext");
  if (!has_groups && !name.Take("resnet")) return {};
  const int depth = name.TakeNumber();
  Json arguments = {{"layers", layers.value(std::to_string(depth), Json())},
                    {"block", depth == 10 || depth == 18 || depth == 34 ? "basic" : "bottleneck"}};
  for (const std::string_view variant : {"c", "d", "s", "t"}) {
    if (!name.Take(variant)) continue;
    arguments.update({{"stem_type", variant == "t" ? "deep_tiered" : "deep"},
                      {"stem_width", variant == "s" ? 64 : 32},
                      {"avg_down", variant == "d" || variant == "t"}});
    break;
  }
  if (is_wide && name.Take("_2")) arguments["base_width"] = 128;
  if (has_groups && name.Take("_")) arguments["cardinality"] = name.TakeNumber();
  if (has_groups && name.Take("x")) arguments["base_width"] = name.TakeNumber();
  if (has_groups && !name.Take("d")) return {};
  if (name.Take("_gn")) arguments["norm_layer"] = "groupnorm";
  return name.rest.empty() && !arguments["layers"].is_null() ? arguments : Json();
}

// As in vit_base_patch16_224, vit_base_patch32_clip_224, vit_small_patch14_dinov2 and
// deit3_base_patch16_384. Null for any other name.
Json VitArguments(Name name) {
  // The width, the depth and the heads.
  const Json sizes = Json::parse(R"({"tiny": [192, 12, 3], "small": [384, 12, 6],
      "medium": [512, 12, 8], "base": [768, 12, 12], "large": [1024, 24, 16],
      "huge": [1280, 32, 16]})");
  Json arguments = Json::object();
  if (name.Take("deit3_")) {
    arguments = {{"no_embed_class", true}, {"init_values", 1e-6}};
  } else if (!name.Take("vit_") && !name.Take("deit_")) {
    return {};
  }
  for (const auto& [size, numbers] : sizes.items()) {
    if (!name.Take(size + "_patch")) continue;
    arguments.update({{"embed_dim", numbers[0]}, {"depth", numbers[1]}, {"num_heads", numbers[2]}});
    arguments["patch_size"] = name.TakeNumber();
    if (name.Take("_clip")) arguments.update({{"pre_norm", true}, {"layer_norm_eps", 1e-5}});
    if (name.Take("_dinov2")) {
      arguments["init_values"] = 1e-5;
    } else if (!name.Take("_") || name.TakeNumber() == 0) {
      return {};
    }
    return name.rest.empty() ? arguments : Json();
  }
  return {};
}

// `others` is JSON, with the defaults of the arguments that are no constants.
void AddArguments(Settings& arguments, const char* constants, const char* others,
                  ModelConfig& model) {
  Json known = Json::parse(R"({"num_classes": null, "in_chans": null, "img_size": null})");
  known.update(Json::parse(constants));
  known.update(Json::parse(others));
  for (const auto& [name, value] : arguments.json().items()) {
    if (!known.contains(name)) arguments.Refuse(name, "and Lionet cannot honour that argument");
  }
  arguments.SetDefaults(known);
  AddConstants(arguments, constants, model);
}

void ReadResNet(Settings& arguments, ModelConfig& model) {
  model.family = "timm_resnet";
  AddArguments(arguments, R"({"cardinality": 1, "base_width": 64, "stem_width": 64,
                              "avg_down": false, "drop_rate": 0.0, "drop_path_rate": 0.0})",
               R"({"block": null, "layers": null, "channels": [64, 128, 256, 512], "stem_type": "",
                   "norm_layer": "batchnorm", "global_pool": "avg", "output_stride": 32,
                   "act_layer": "relu", "zero_init_last": null})",
               model);
  arguments.CheckFixed(R"({"global_pool": ["avg"], "output_stride": [32], "act_layer": ["relu"]})");
  const size_t stem = arguments.Choice("stem_type", {"", "deep", "deep_tiered"});
  model.Let("deep_stem", stem > 0);
  model.Let("tiered_stem", stem == 2);
  model.Let("bottleneck", arguments.Choice("block", {"basic", "bottleneck"}) == 1);
  model.Let("group_norm", arguments.Choice("norm_layer", {"batchnorm", "groupnorm"}) == 1);
  AddStages(arguments, "layers", "channels", 4, model);
  model.encoder->rate = 2e-4;
}

void ReadVit(Settings& arguments, ModelConfig& model) {
  model.family = "timm_vit";
  AddArguments(arguments, R"({"patch_size": 16, "embed_dim": 768, "depth": 12, "num_heads": 12,
      "qkv_bias": true, "no_embed_class": false, "pre_norm": false, "layer_norm_eps": 1e-6,
      "drop_rate": 0.0, "pos_drop_rate": 0.0, "proj_drop_rate": 0.0, "attn_drop_rate": 0.0,
      "drop_path_rate": 0.0})",
               R"({"mlp_ratio": 4, "init_values": null, "global_pool": "token", "fc_norm": null,
      "act_layer": "gelu", "class_token": true, "reg_tokens": 0, "dynamic_img_size": null,
      "weight_init": null, "fix_init": null})",
               model);
  arguments.CheckFixed(R"({"class_token": [true], "reg_tokens": [0]})");
  AddActivation(arguments, "act_layer", model);
  model.Let("mlp_width",
            NumberText(std::floor(arguments.Number("embed_dim") * arguments.Number("mlp_ratio"))));
  model.Let("layer_scale",
            !arguments.Get("init_values").is_null() && arguments.Number("init_values") > 0);
  const size_t pooling = arguments.Choice("global_pool", {"token", "avg", "max"});
  model.Let("pooling", pooling == 0 ? "FIRST" : pooling == 1 ? "MEAN" : "MAX");
  model.Let("pooling_skip", pooling == 0 ? 0 : 1);
  model.Let("fc_norm",
            arguments.Get("fc_norm").is_null() ? pooling > 0 : arguments.Flag("fc_norm"));
  model.projections = {"qkv", "attn.proj", "fc1", "fc2"};
  const StoreProto& input = model.encoder->input;
  const int64_t patch = arguments.Count("patch_size");
  model.max_length = 1 + input.shape(1) / patch * (input.shape(2) / patch);
  // The features of CLIP and DINOv2 are lost at a higher rate.
  const bool is_fragile = arguments.Flag("pre_norm") || arguments.Get("init_values") == 1e-5;
  model.encoder->rate = is_fragile ? 1e-5 : 5e-5;
}

}  // namespace

ModelConfig ReadTimmConfig(const Settings& config) {
  const std::string name = config.Get("architecture");
  const Json resnet = ResNetArguments({name});
  const Json vit = VitArguments({name});
  if (resnet.is_null() && vit.is_null()) {
    config.Refuse("architecture",
                  "and of timm's models Lionet imports only ResNets, ResNeXts, ViTs and DeiTs. "
                  "Export any other as ONNX, and import that");
  }
  // The oldest files have all settings side by side.
  Settings pretrained =
      config.json().contains("pretrained_cfg") ? config.Inner("pretrained_cfg") : config;
  Settings arguments = config.Inner("model_args");
  for (const Settings& source : {config, pretrained}) {
    for (const char* shared : {"num_classes", "global_pool"}) {
      if (!source.Get(shared).is_null()) arguments.SetDefaults({{shared, source.Get(shared)}});
    }
  }
  arguments.SetDefaults(vit.is_null() ? resnet : vit);
  arguments.SetDefaults({{"num_classes", 1000}});

  pretrained.SetDefaults({{"input_size", {3, 224, 224}}});
  std::vector<int64_t> shape = pretrained.Counts("input_size", 3, 3);
  if (!arguments.Get("in_chans").is_null()) shape[0] = arguments.Count("in_chans");
  if (!arguments.Get("img_size").is_null()) {
    std::ranges::copy(arguments.Counts("img_size", 2, 2), shape.begin() + 1);
  }
  pretrained.Set("input_size", shape);

  ModelConfig model{.family = "", .encoder = Encoder{.input = ReadTimmTransform(pretrained)}};
  vit.is_null() ? ReadResNet(arguments, model) : ReadVit(arguments, model);
  Encoder& encoder = *model.encoder;
  encoder.labels = arguments.Count("num_classes", 0);
  encoder.head = encoder.labels > 0 ? model.family + "_classifier" : "no_head";
  if (encoder.labels > 1) encoder.loss = "kSoftmaxLoss";
  return model;
}

}  // namespace lionet::huggingface
