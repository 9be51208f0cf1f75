// The JSON files of a Hugging Face folder. The same bytes stand for each in turn.
// Instruments: src/formats/huggingface/adapter.cc src/formats/huggingface/config.cc
// Instruments: src/store/model_folder.cc src/formats/huggingface/settings.cc
// Instruments: src/formats/huggingface/encoder_config.cc src/formats/huggingface/timm_config.cc
// Instruments: src/formats/huggingface/image_processor.cc src/formats/huggingface/text_settings.cc
#include "formats/huggingface/adapter.h"
#include "formats/huggingface/encoder_config.h"
#include "formats/huggingface/text_settings.h"
#include "fuzz/fuzz.h"
#include "lionet/error.h"
#include "store/model_folder.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  return {
      R"({"model_type":"llama","architectures":["LlamaForCausalLM"],"head_dim":null,
          "rope_scaling":{"type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4}})",
      R"({"model_type":"gemma3","text_config":{"num_hidden_layers":1,
          "layer_types":["full_attention"],"rope_parameters":{"full_attention":{}}}})",
      R"({"model_type":"gpt2","n_inner":null,"pruned_heads":{}})",
      R"({"model":{"vocab":{"a":0}},"added_tokens":[{"id":1,"content":"b"}]})",
      R"({"model_type":"dinov2","architectures":["Dinov2Model"],"patch_size":[2,2],"size":8})",
      R"({"model_type":"roberta","id2label":{"0":"a"},"pad_token":{"content":"b"}})",
      R"({"model_type":"resnet","depths":[1],"hidden_sizes":[4],"size":{"shortest_edge":8}})",
      R"({"architecture":"resnext50d_32x4d","pretrained_cfg":{"input_size":[3,8,8],"mean":[1]}})",
      R"({"architecture":"vit_tiny_patch16_clip_224","model_args":{"img_size":16}})",
      R"([{"type":"sentence_transformers.Pooling","path":""}])",
      R"({"peft_type":"LORA","r":4,"lora_alpha":8,"use_rslora":true})",
      R"({"weight_map":{"a":"1.safetensors"}})"};
}

void Fuzz(std::string_view bytes) {
  const auto read = [&](const char* file, const auto& reader) {
    try {
      reader(FuzzFile(file, bytes).parent_path());
    } catch (const Error&) {
      return;  // The other readers still get their turn.
    }
  };
  read("config.json", huggingface::ReadModelConfig);
  read("tokenizer.json", huggingface::TokenizerSize);
  read("tokenizer_config.json", huggingface::ReadTokenizerSettings);
  read("preprocessor_config.json", [](const std::filesystem::path& folder) {
    huggingface::ReadImageProcessor(folder, "ConvNext", {3, 8, 8});
  });
  read("modules.json", [](const std::filesystem::path& folder) {
    huggingface::ModelConfig model{.family = "bert", .encoder = huggingface::Encoder()};
    huggingface::AddSentenceModules(folder, model);
  });
  read(huggingface::kAdapterConfigFile, huggingface::ReadAdapterConfig);
  read("model.safetensors.index.json", OpenModelFolder);
}

}  // namespace lionet
