// The public face of a TrainedModel.
#include "lionet/predict.h"
#include "predict/trained_model.h"

namespace lionet {

class Predictor::Loaded : public TrainedModel {
 public:
  using TrainedModel::TrainedModel;
};

Predictor::Predictor(const RunOptions& options, const std::optional<std::string>& layer)
    : loaded_(std::make_unique<Loaded>(LoadModel(options), options, layer)) {}
Predictor::Predictor(Predictor&& other) noexcept = default;
Predictor::~Predictor() = default;

const std::vector<std::string>& Predictor::input_names() const { return loaded_->input_names(); }
const std::vector<Shape>& Predictor::input_shapes() const { return loaded_->input_shapes(); }
const Shape& Predictor::input_shape() const { return input_shapes().front(); }
const Shape& Predictor::output_shape() const { return loaded_->output_shape(); }
bool Predictor::classifies() const { return loaded_->classifies(); }
bool Predictor::needs_double() const { return loaded_->needs_double(); }
const std::vector<std::string>& Predictor::output_names() const { return loaded_->output_names(); }

std::vector<float> Predictor::Run(std::span<const float> records) {
  const std::vector<double> answers = RunInputs({{input_names().front(), records}});
  return {answers.begin(), answers.end()};
}

std::vector<double> Predictor::RunInputs(
    const std::map<std::string, std::span<const float>>& records) {
  return loaded_->RunInputs(records);
}

void Predictor::RunFile(const std::string& path,
                        const std::function<void(const Prediction&)>& visit) {
  RunFiles({{"", path}}, visit);
}

void Predictor::RunFiles(const std::map<std::string, std::string>& paths,
                         const std::function<void(const Prediction&)>& visit) {
  loaded_->RunFiles(paths, visit);
}

}  // namespace lionet
