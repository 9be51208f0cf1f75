// From Caffe's files to a job, with its weights and its mean beside it.
#pragma once

#include <optional>
#include <string>

#include "lionet/shape.h"

namespace lionet {

// Each member is the command-line option of the same name.
struct ImportOptions {
  std::optional<std::string> net;
  std::optional<std::string> solver;
  std::optional<std::string> weights;
  std::optional<std::string> mean;
  std::optional<std::string> data;
  std::optional<std::string> labels;
  std::optional<std::string> test_data;
  std::optional<std::string> test_labels;
  std::optional<std::string> shape;
  std::string output;
  bool bgr = false;
  bool overwrite = false;
};

// The sizes of a --shape, such as "1x28x28".
Shape ParseShape(std::string text);

// Writes nothing unless all is well.
void ImportCaffe(const ImportOptions& options);

}  // namespace lionet
