// A trained model as a file for other tools.
#pragma once

#include <optional>
#include <string>

#include "lionet/run.h"

namespace lionet {

// Each member is the command-line option of the same name.
struct ExportOptions {
  RunOptions run{};
  std::string output{};  // Without a format, its ending chooses ONNX or safetensors.
  std::optional<std::string> format{};
  std::optional<std::string> layer{};
};

// The weights, and what the ONNX graph answers, are those of a Predictor.
void Export(const ExportOptions& options);

}  // namespace lionet
