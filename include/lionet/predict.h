// Using a trained model on new data, in the calling process, as `lionet predict` does:
//
//   lionet::Predictor model({.job = "photos.conf"});
//   model.RunFile("cat.jpg", [&](const lionet::Prediction& one) { Show(one.values); });
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lionet/run.h"
#include "lionet/shape.h"

namespace lionet {

// One sample of a file. It is valid only while it is being visited.
struct Prediction {
  int64_t index = 0;
  int64_t count = 0;   // Of all the file's samples.
  std::string source;  // "photos/cat.jpg", "new.csv:17".
  Shape shape;
  std::span<const float> values;
};

class Predictor {
 public:
  // The weights are `options.checkpoint`, else the workspace's newest, else `checkpoint_path`.
  // With a `layer` it gives that layer's output. Otherwise it gives what the last loss judges:
  // probabilities, or numbers in the units of their targets.
  explicit Predictor(const RunOptions& options, const std::optional<std::string>& layer = {});
  Predictor(Predictor&& other) noexcept;
  ~Predictor();

  // Of one sample, with an image as C,H,W, and any time steps first.
  const Shape& input_shape() const;
  const Shape& output_shape() const;
  // Whether the output is one probability for each class.
  bool classifies() const;
  // The name of each class or target; empty for a layer's features.
  const std::vector<std::string>& output_names() const;

  // Any number of records, end to end, as a reader gives them: before the job's mean and std.
  std::vector<float> Run(std::span<const float> records);
  // An image, a folder of them, CSV, .npy, or a file in the job's own format.
  void RunFile(const std::string& path, const std::function<void(const Prediction&)>& visit);

 private:
  class Loaded;
  std::unique_ptr<Loaded> loaded_;
};

// Each member is the command-line option of the same name.
struct PredictOptions {
  RunOptions run{};
  std::string input{};
  std::optional<std::string> layer{};
  std::optional<std::string> output{};  // A .npy or CSV file; by default CSV on standard output.
  std::optional<int> top{};
};

void Predict(const PredictOptions& options);

}  // namespace lionet
