// From the way in which a model's library prepares an image to the settings of an input layer.
#include <cmath>

#include "base/fail.h"
#include "data/schema.h"
#include "formats/huggingface/encoder_config.h"
#include "store/file.h"

namespace lionet::huggingface {
namespace {

namespace fs = std::filesystem;

constexpr const char* kImageNet =
    R"({"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]})";

// transformers' defaults, by the start of a class's name. A `resample` of 2 is bilinear, and 3 is
// bicubic.
constexpr const char* kProcessors = R"({
    "ViT": {"size": 224, "resample": 2, "default_to_square": true},
    "DeiT": {"size": 256, "do_center_crop": true, "default_to_square": true},
    "ConvNext": {"size": 384, "crop_pct": 0.875},
    "Bit": {"size": 224, "do_center_crop": true,
            "image_mean": [0.48145466, 0.4578275, 0.40821073],
            "image_std": [0.26862954, 0.26130258, 0.27577711]}})";
constexpr const char* kAnyProcessor = R"({"do_resize": true, "resample": 3, "crop_size": 224,
    "do_rescale": true, "rescale_factor": 0.00392156862745098, "do_normalize": true,
    "image_mean": 0.5, "image_std": 0.5})";

void SetShape(const std::vector<int64_t>& shape, StoreProto& store) {
  OfferShape({LayerProto::default_instance(), "the model's images", 0, false, nullptr}, shape,
             store);
}

// One number stands for each channel's.
void SetNormalisation(const Settings& settings, const char* means, const char* deviations,
                      StoreProto& store) {
  const auto channels = static_cast<size_t>(store.shape(0));
  for (const char* name : {means, deviations}) {
    Json list = settings.Get(name);
    if (list.size() == 1) list = Json(channels, list.is_array() ? list[0] : list);
    if (!list.is_array() || list.size() != channels) {
      settings.Refuse(name,
                      fmt::format("but must have a number for each of {} channels", channels));
    }
    for (const Json& value : list) {
      const auto number = static_cast<float>(settings.Number(name, value));
      name == means ? store.add_channel_mean(number) : store.add_channel_std(number);
    }
  }
}

// The side that an image is scaled to, before `shape` is cut from it.
void SetResize(const Settings& settings, const char* name, double side, StoreProto& store) {
  constexpr double kLongest = 1 << 16;
  if (const bool fits = side >= std::max(store.shape(1), store.shape(2)) && side <= kLongest;
      !fits) {
    settings.Refuse(name, "and Lionet can cut an image only from one that is no smaller");
  }
  if (side != store.shape(1) || side != store.shape(2))
    store.set_resize(static_cast<int32_t>(side));
}

std::string ProcessorOf(const Settings& settings, const std::string& usual) {
  const Json processors = Json::parse(kProcessors);
  for (const char* name : {"image_processor_type", "feature_extractor_type"}) {
    const Json type = settings.Get(name);
    if (type.is_null()) continue;
    for (const auto& [start, defaults] : processors.items()) {
      for (const char* end :
           {"ImageProcessor", "ImageProcessorFast", "ImageProcessorPil", "FeatureExtractor"}) {
        if (type == start + end) return start;
      }
    }
    settings.Refuse(name, "and Lionet can honour only those of ViT, DeiT, ConvNext and Bit");
  }
  return usual;
}

// The height and the width or, if it is 1, the shorter side.
std::vector<int64_t> Sides(const Settings& settings, const char* name, bool is_square) {
  if (!settings.Get(name).is_object()) {
    const size_t count = is_square || settings.Get(name).is_array() ? 2 : 1;
    return settings.Counts(name, count, count);
  }
  const Settings size = settings.Inner(name);
  size.CheckFixed(R"({"longest_edge": [null], "max_height": [null], "max_width": [null]})");
  if (!size.Get("shortest_edge").is_null()) return {size.Count("shortest_edge")};
  return {size.Count("height"), size.Count("width")};
}

void SetGeometry(const Settings& settings, bool is_convnext, const std::vector<int64_t>& own,
                 StoreProto& store) {
  std::vector<int64_t> size = Sides(settings, "size", settings.Flag("default_to_square"));
  const bool crops = settings.Flag("do_center_crop");
  if (!settings.Flag("do_resize")) {
    if (crops) settings.Refuse("do_resize", "and Lionet scales each image before it cuts it");
    size = {own[1], own[2]};
  } else if (is_convnext && size.size() == 1) {
    if (crops) settings.Refuse("do_center_crop", "and Lionet cuts an image only once");
    SetShape({own[0], size[0], size[0]}, store);
    // From 384 pixels on, it keeps the whole image.
    if (size[0] >= 384) return store.set_stretch(true);
    return SetResize(settings, "crop_pct", std::floor(store.shape(1) / settings.Number("crop_pct")),
                     store);
  }
  const std::vector<int64_t> cut = crops ? Sides(settings, "crop_size", true) : size;
  if (cut.size() == 1) settings.Refuse("do_center_crop", "and Lionet needs images of one shape");
  SetShape({own[0], cut[0], cut[1]}, store);
  if (size.size() == 2) store.set_stretch(true);
  if (size == cut) return;
  if (size.front() != size.back()) settings.Refuse("size", "and Lionet cuts only from a square");
  SetResize(settings, "size", static_cast<double>(size[0]), store);
}

}  // namespace

StoreProto ReadImageProcessor(const fs::path& folder, const std::string& processor,
                              const std::vector<int64_t>& shape) {
  StoreProto store;
  const fs::path file = folder / "preprocessor_config.json";
  if (!IsThere(file)) {
    Settings usual(folder / "config.json");
    usual.SetDefaults(Json::parse(
        processor == "ViT" || shape[0] != 3 ? R"({"mean": 0.5, "std": 0.5})" : kImageNet));
    SetShape(shape, store);
    store.set_std_value(255);
    SetNormalisation(usual, "mean", "std", store);
    return store;
  }
  Settings settings(file);
  const std::string kind = ProcessorOf(settings, processor);
  settings.SetDefaults(Json::parse(kProcessors).at(kind));
  settings.SetDefaults(Json::parse(kAnyProcessor));
  settings.CheckFixed(R"({"resample": [3, 2], "do_pad": [false, null]})");
  SetGeometry(settings, kind == "ConvNext", shape, store);
  if (!store.stretch() || store.has_resize()) store.set_crop_rounds_down(true);
  if (settings.Get("resample") == 3) store.set_bicubic(true);
  if (settings.Flag("do_rescale")) {
    store.set_std_value(static_cast<float>(1 / settings.Number("rescale_factor")));
  }
  if (settings.Flag("do_normalize")) SetNormalisation(settings, "image_mean", "image_std", store);
  return store;
}

StoreProto ReadTimmTransform(Settings settings) {
  settings.SetDefaults(Json::parse(kImageNet));
  settings.SetDefaults(
      {{"interpolation", "bicubic"}, {"crop_pct", 0.875}, {"crop_mode", "center"}});
  StoreProto store;
  SetShape(settings.Counts("input_size", 3, 3), store);
  if (settings.Choice("crop_mode", {"center", "squash"}) == 1) store.set_stretch(true);
  if (settings.Choice("interpolation", {"bilinear", "bicubic"}) == 1) store.set_bicubic(true);
  if (const double share = settings.Number("crop_pct"); share != 1) {
    if (store.shape(1) != store.shape(2)) {
      settings.Refuse("crop_pct", "and for an image that is no square Lionet can honour only 1");
    }
    SetResize(settings, "crop_pct", std::floor(store.shape(1) / share), store);
  }
  store.set_std_value(255);
  SetNormalisation(settings, "mean", "std", store);
  return store;
}

}  // namespace lionet::huggingface
