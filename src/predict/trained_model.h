// A trained model in this process: from records, or files of them, to answers. `Predictor` is its
// public face, and lionet/predict.h documents what the two share.
#pragma once

#include <list>
#include <map>
#include <string>
#include <vector>

#include "data/new_data.h"
#include "driver/load_job.h"
#include "lionet/predict.h"
#include "predict/inference.h"
#include "predict/question.h"
#include "predict/resident_weights.h"

namespace lionet {

class TrainedModel {
 public:
  TrainedModel(LoadedJob loaded, const RunOptions& options,
               const std::optional<std::string>& layer);

  const std::vector<std::string>& input_names() const { return input_names_; }
  const std::vector<Shape>& input_shapes() const { return input_shapes_; }
  const Shape& output_shape() const { return output_shape_; }
  bool classifies() const { return classifies_; }
  bool needs_double() const { return NeedDouble(units_); }
  const std::vector<std::string>& output_names() const { return output_names_; }

  std::vector<double> RunInputs(const std::map<std::string, std::span<const float>>& records);
  void RunFiles(const std::map<std::string, std::string>& paths,
                const std::function<void(const Prediction&)>& visit);

 private:
  int64_t width() const { return ElementCount(whole_.output_shape()) / whole_.steps(); }
  bool is_binary() const { return question_.IsBinary(width()); }

  void DescribeOutput();
  // One for each input, all of one length.
  std::vector<NewData> Open(const std::map<std::string, std::string>& paths) const;
  Inference& CompiledFor(int64_t rows, std::optional<int64_t> tokens);
  // The answers for up to a batch of records of each input.
  std::vector<double> RunBatch(Inference& inference,
                               const std::vector<std::span<const float>>& records);
  void CheckFinite(std::span<const double> answer, const std::string& source) const;

  const Job job_;
  Phase phase_;
  Question question_;
  ParameterTable table_{0};
  Inference whole_;  // For a whole batch. It is only asked about the net.
  std::vector<Unit> units_;
  Device device_;
  std::optional<ResidentWeights> weights_;
  std::list<Inference> compiled_;
  std::vector<std::string> input_names_;
  std::vector<Shape> input_shapes_;
  Shape output_shape_;
  bool classifies_ = false;
  std::vector<std::string> output_names_;
};

}  // namespace lionet
