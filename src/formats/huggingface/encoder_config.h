// The parts of reading an encoder's folder that lie in files of their own, and what they share.
#pragma once

#include "formats/huggingface/config.h"
#include "formats/huggingface/settings.h"

namespace lionet::huggingface {

// `defaults` is JSON. Each of its settings becomes a constant, with that value if there is no
// other.
void AddConstants(Settings& settings, const char* defaults, ModelConfig& model);
// `activation` and `gelu_tanh`, from the setting of that name.
void AddActivation(const Settings& settings, const std::string& name, ModelConfig& model);
// depth1 to depth4 and width1 to width4, from two lists of one length, which is at least `fewest`.
void AddStages(const Settings& settings, const std::string& depths, const std::string& widths,
               size_t fewest, ModelConfig& model);

// The model's config.json, once it has a classifier for these classes.
Json WithClasses(Json config, const Encoder& encoder, const std::vector<std::string>& classes);

// For a config.json that timm wrote.
ModelConfig ReadTimmConfig(const Settings& config);

// The input's settings by the folder's preprocessor_config.json, which is `processor`'s unless it
// says otherwise. Without that file, they are the usual ones for images of `shape`.
StoreProto ReadImageProcessor(const std::filesystem::path& folder, const std::string& processor,
                              const std::vector<int64_t>& shape);
// The same by timm's `pretrained_cfg`.
StoreProto ReadTimmTransform(Settings settings);

}  // namespace lionet::huggingface
