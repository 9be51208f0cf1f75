// From an .onnx file to a short job whose net is one layer, and which reads the file where it lies.
#pragma once

#include <optional>
#include <string>

#include "formats/fine_tuning.h"

namespace lionet {

// Each member is the command-line option of the same name.
struct OnnxImportOptions {
  DataOptions data;
  std::string model;
  std::optional<Shape> shape;
  std::string output;
  bool overwrite = false;
};

// Writes nothing unless the job's net can be built.
void ImportOnnx(const OnnxImportOptions& options);

}  // namespace lionet
