// The JSON files of a Hugging Face folder. The same bytes stand for each in turn.
// Instruments: src/formats/huggingface/adapter.cc src/formats/huggingface/config.cc
// Instruments: src/store/model_folder.cc
#include "formats/huggingface/adapter.h"
#include "formats/huggingface/config.h"
#include "fuzz/fuzz.h"
#include "lionet/error.h"
#include "store/model_folder.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  return {
      R"({"model_type":"llama","architectures":["LlamaForCausalLM"],"head_dim":null,)"
      R"("rope_scaling":{"type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4}})",
      R"({"model_type":"gemma3","text_config":{"num_hidden_layers":1,)"
      R"("layer_types":["full_attention"],"rope_parameters":{"full_attention":{}}}})",
      R"({"model_type":"gpt2","n_inner":null,"pruned_heads":{}})",
      R"({"model":{"vocab":{"a":0}},"added_tokens":[{"id":1,"content":"b"}]})",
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
  read(huggingface::kAdapterConfigFile, huggingface::ReadAdapterConfig);
  read("model.safetensors.index.json", OpenModelFolder);
}

}  // namespace lionet
