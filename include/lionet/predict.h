// Using a trained model on new data, in the calling process, as `lionet predict` does:
//
//   lionet::Predictor model({.job = "photos.conf"});
//   model.RunFile("cat.jpg", [&](const lionet::Prediction& one) { Show(one.values); });
#pragma once

#include <cstdint>
#include <functional>
#include <map>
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
  std::span<const double> doubles{};  // The same values, before they are rounded to float32.
  // Whether `missing: kSkip` or `skip_corrupt` leaves it without an answer. Its values are NaN.
  bool skipped = false;
};

class Predictor {
 public:
  // The job and the weights are those that `lionet predict` takes under these options.
  // With a `layer` it gives that layer's output. Otherwise it gives what the last loss judges:
  // probabilities, or numbers in the units of their targets.
  explicit Predictor(const RunOptions& options, const std::optional<std::string>& layer = {});
  Predictor(Predictor&& other) noexcept;
  ~Predictor();

  // The input layers that lead to the answer.
  const std::vector<std::string>& input_names() const;
  // Of one sample, with an image as C,H,W, and any time steps first.
  const std::vector<Shape>& input_shapes() const;
  const Shape& input_shape() const;  // The first input's.
  const Shape& output_shape() const;
  // Whether the output is one probability for each class.
  bool classifies() const;
  // Whether the targets lie so far from 0, for their deviation, that float32 cannot hold them.
  bool needs_double() const;
  // The name of each class or target; empty for a layer's features.
  const std::vector<std::string>& output_names() const;

  // Any number of records, end to end, as a reader gives them: before the job's mean and std.
  std::vector<float> Run(std::span<const float> records);
  // The same for each of input_names(), with the answers in double precision.
  std::vector<double> RunInputs(const std::map<std::string, std::span<const float>>& records);

  // An image, a folder of them, CSV, .npy, a .npz of arrays by the inputs' names, or a file in the
  // job's own format. Every sample is visited, in order. An answer of NaN throws.
  void RunFile(const std::string& path, const std::function<void(const Prediction&)>& visit);
  // The same with a file for each input, by name. One under "" is for all that have none.
  void RunFiles(const std::map<std::string, std::string>& paths,
                const std::function<void(const Prediction&)>& visit);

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
  std::map<std::string, std::string> named_inputs{};  // --input NAME=PATH
};

void Predict(const PredictOptions& options);

}  // namespace lionet
