// The parts of an imported job that depend on the kind of model, and on the data.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/huggingface/config.h"
#include "formats/huggingface/import.h"
#include "store/tensor_source.h"

namespace lionet::huggingface {

struct JobParts {
  std::string recipe{};  // The fields that train, as text; none without data.
  int64_t tokens = 0;    // Of a sample, by which the micro-batch is chosen.
  std::string layers{};  // All that follows `lora` in the net.
  std::vector<std::filesystem::path> more_weights{};
};

// Each also adds constants to the model's. `tensors` are the published ones.
JobParts LanguageModelParts(const std::filesystem::path& folder, const ImportOptions& options,
                            ModelConfig& model);
JobParts EncoderParts(const std::filesystem::path& folder, const ImportOptions& options,
                      const FileTensors& tensors, ModelConfig& model);

}  // namespace lionet::huggingface
