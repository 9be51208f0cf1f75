// From a Hugging Face folder to a short job, which includes its family's file of blocks and reads
// the weights and the tokenizer where they lie.
#pragma once

#include <optional>
#include <string>

#include "formats/fine_tuning.h"

namespace lionet::huggingface {

// Each member is the command-line option of the same name.
struct ImportOptions : DataOptions {
  std::string model;  // A model's folder, or an adapter's that names one.
  std::optional<std::string> adapter;
  std::optional<int> lora;
  std::string output;
  bool overwrite = false;
};

// Writes nothing unless the job's net takes the folder's weights.
void Import(const ImportOptions& options);

}  // namespace lionet::huggingface
