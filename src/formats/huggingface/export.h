// A model that was imported from a Hugging Face folder, as such a folder again.
#pragma once

#include <filesystem>
#include <optional>

#include "driver/saved.h"

namespace lionet::huggingface {

// In both, `output` must be new or empty, and appears only when it is whole. Without `saved`, the
// weights are those of `checkpoint_path`.

// For from_pretrained. The adapters are merged into the matrices. A tensor that training has
// changed is float32, so that no small change is rounded away, and any other keeps its published
// type.
void ExportModel(const Job& job, const std::optional<Saved>& saved,
                 const std::filesystem::path& output);

// For PeftModel.from_pretrained: the adapters, and any other parameter that differs from the base.
void ExportAdapter(const Job& job, const std::optional<Saved>& saved,
                   const std::filesystem::path& output);

}  // namespace lionet::huggingface
