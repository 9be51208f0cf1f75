// Any data set that Lionet reads as a SINGA kvfile, with files of its mean and deviation.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lionet {

// Each member is the command-line option of the same name.
struct ConvertOptions {
  std::string input;  // A data file, or a job.
  std::optional<std::string> output;
  std::optional<std::string> mean;
  std::optional<std::string> deviation;  // --std
  std::optional<std::string> phase;
  std::optional<std::string> layer;
  std::optional<std::string> labels;
  std::optional<std::string> backend;
  std::optional<std::string> store;
  std::vector<std::string> plugins;
};

void Convert(const ConvertOptions& options);

}  // namespace lionet
