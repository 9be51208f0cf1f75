// A trained model in this process: from records, or a file of them, to answers.
#include <algorithm>
#include <cmath>
#include <list>

#include "base/fail.h"
#include "base/logging.h"
#include "data/dataset.h"
#include "data/new_data.h"
#include "data/parallel.h"
#include "driver/load_job.h"
#include "driver/weights.h"
#include "job/phases.h"
#include "launch/console.h"
#include "lionet/predict.h"
#include "predict/question.h"
#include "train/inference.h"

namespace lionet {
namespace {

void Normalize(std::span<float> scores) {
  const double best = std::ranges::max(scores);
  double total = 0;
  for (const float score : scores) total += std::exp(score - best);
  for (float& score : scores) score = static_cast<float>(std::exp(score - best) / total);
}

RunOptions WithoutBatch(RunOptions options) {
  options.batch.reset();
  return options;
}

}  // namespace

class Predictor::Loaded {
 public:
  Loaded(const RunOptions& options, const std::optional<std::string>& layer)
      : job_(LoadJob(WithoutBatch(options), Task::kGenerate)),
        phase_(PhaseToRun(job_)),
        question_(Ask(job_, phase_, layer)),
        facts_(question_.facts()),
        whole_(job_, phase_, question_.layer, options.batch.value_or(PhaseBatchSize(job_, phase_)),
               table_),
        device_(OpenOwnDevice(job_, options)) {
    const LayerProto& input = *whole_.input().layer;
    input_shape_ =
        IsTextInput(input) ? Shape{whole_.input().record_size} : RecordShape(input.store_conf());
    Describe();
    const Trained trained = LoadTrained(job_, options, table_, whole_.Unused(table_));
    values_ = device_.Allocate(trained.values.size() * sizeof(float));
    if (!trained.values.empty()) device_.Write(trained.values, values_);
  }

  const Shape& input_shape() const { return input_shape_; }
  const Shape& output_shape() const { return output_shape_; }
  bool classifies() const { return classifies_; }
  const std::vector<std::string>& names() const { return names_; }

  std::vector<float> Run(std::span<const float> records) {
    const auto size = static_cast<size_t>(whole_.input().record_size);
    if (records.size() % size != 0) {
      throw BadInput("{} values are no whole number of records of {}", records.size(), size);
    }
    const auto limit = static_cast<float>(whole_.input().index_limit);
    for (const float value : records) {
      if (limit == 0 || (value >= 0 && value < limit && value == std::floor(value))) continue;
      throw BadInput("the net reads {} as an index, from 0 to {}", value, limit - 1);
    }
    std::vector<float> outputs;
    while (!records.empty()) {
      const auto rows = std::min(whole_.rows(), static_cast<int64_t>(records.size() / size));
      CompiledFor(rows).Run(records.first(static_cast<size_t>(rows) * size), outputs);
      records = records.subspan(static_cast<size_t>(rows) * size);
    }
    return Interpret(std::move(outputs));
  }

  void RunFile(const std::string& path, const std::function<void(const Prediction&)>& visit) {
    const NetInput& input = whole_.input();
    const NewData data = OpenNewData(job_, *input.layer, input_shape_, path, Say);
    const Dataset& dataset = *data.records;
    Prediction one{.count = dataset.size(), .source = "", .shape = output_shape_, .values = {}};
    // A short sequence is padded, and has no output for the padding.
    if (whole_.steps() > 1 && data.record_size < input.record_size) {
      one.shape[0] = std::min(one.shape[0], data.record_size);
    }
    const auto part = [](auto& numbers, int64_t row, int64_t stride, int64_t size) {
      return std::span(numbers).subspan(static_cast<size_t>(row * stride),
                                        static_cast<size_t>(size));
    };
    for (int64_t first = 0; first < dataset.size(); first += whole_.rows()) {
      const int64_t rows = std::min(whole_.rows(), dataset.size() - first);
      std::vector<float> records(static_cast<size_t>(rows * input.record_size));
      ForEachInParallel(rows, dataset.threads(), [&](int64_t row) {
        const std::span<float> record = part(records, row, input.record_size, data.record_size);
        dataset.Read(first + row, record);
        if (input.index_limit > 0) CheckIndices(dataset, first + row, record, input.index_limit);
      });
      const std::vector<float> outputs = Run(records);
      for (int64_t row = 0; row < rows; ++row) {
        one.index = first + row;
        one.source = dataset.Where(one.index);
        one.values = part(outputs, row, ElementCount(output_shape_), ElementCount(one.shape));
        visit(one);
      }
    }
  }

 private:
  int64_t width() const { return ElementCount(whole_.output_shape()) / whole_.steps(); }
  bool is_binary() const { return question_.IsBinary(width()); }

  void Describe() {
    const Meaning meaning = question_.meaning;
    const bool of_classes =
        meaning == Meaning::kClassScores || meaning == Meaning::kClassProbabilities || is_binary();
    output_shape_ = whole_.output_shape();
    if (of_classes) {
      output_shape_.resize(whole_.steps() > 1 ? 1 : 0);
      output_shape_.push_back(is_binary() ? 2 : width());
    }
    if (whole_.steps() > 1 || meaning == Meaning::kFeatures) return;
    classifies_ = of_classes;
    if (of_classes || (meaning == Meaning::kYesScores && facts_.target().empty())) {
      names_.assign(facts_.class_name().begin(), facts_.class_name().end());
    } else {
      for (const ColumnFactsProto& target : facts_.target()) names_.push_back(target.name());
    }
    if (names_.empty() && !of_classes) return;
    const auto count = static_cast<size_t>(ElementCount(output_shape_));
    while (names_.size() < count) names_.push_back(std::to_string(names_.size()));
    names_.resize(count);
  }

  // A few records need no program for a whole batch.
  Inference& CompiledFor(int64_t rows) {
    for (Inference& inference : compiled_) {
      if (inference.rows() >= rows) return inference;
    }
    std::list<Inference> added;
    added.emplace_back(job_, phase_, question_.layer, rows, table_).Compile(device_, values_);
    compiled_.splice(compiled_.end(), added);
    return compiled_.back();
  }

  std::vector<float> Interpret(std::vector<float> outputs) const {
    const auto size = static_cast<size_t>(width());
    const bool rescales = question_.Rescales(width());
    for (size_t i = 0; i < outputs.size(); ++i) {
      float& output = outputs[i];
      if (question_.meaning == Meaning::kYesScores) output = 1 / (1 + std::exp(-output));
      if (question_.meaning == Meaning::kClassScores && i % size == 0) Normalize({&output, size});
      if (!rescales) continue;
      const ColumnFactsProto& target = facts_.target(static_cast<int>(i % size));
      output = static_cast<float>(output * target.scale() + target.offset());
    }
    if (!is_binary()) return outputs;
    std::vector<float> pairs;
    for (const float yes : outputs) pairs.insert(pairs.end(), {1 - yes, yes});
    return pairs;
  }

  const Job job_;
  Phase phase_;
  Question question_;
  const DataFactsProto& facts_;
  ParameterTable table_{0};
  Inference whole_;  // For a whole batch. It is only asked about the net.
  Device device_;
  Buffer values_;
  std::list<Inference> compiled_;
  Shape input_shape_;
  Shape output_shape_;
  bool classifies_ = false;
  std::vector<std::string> names_;
};

Predictor::Predictor(const RunOptions& options, const std::optional<std::string>& layer) {
  InitLogging();
  loaded_ = std::make_unique<Loaded>(options, layer);
}
Predictor::Predictor(Predictor&& other) noexcept = default;
Predictor::~Predictor() = default;

const Shape& Predictor::input_shape() const { return loaded_->input_shape(); }
const Shape& Predictor::output_shape() const { return loaded_->output_shape(); }
bool Predictor::classifies() const { return loaded_->classifies(); }
const std::vector<std::string>& Predictor::output_names() const { return loaded_->names(); }

std::vector<float> Predictor::Run(std::span<const float> records) { return loaded_->Run(records); }

void Predictor::RunFile(const std::string& path,
                        const std::function<void(const Prediction&)>& visit) {
  loaded_->RunFile(path, visit);
}

}  // namespace lionet
