#include "predict/trained_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/parallel.h"
#include "data/values.h"
#include "driver/weights.h"
#include "job/phases.h"
#include "launch/console.h"

namespace lionet {
namespace {

// The softmax of scores that lie `stride` apart.
void Normalize(std::span<float> scores, size_t stride) {
  double best = scores[0];
  for (size_t i = 0; i < scores.size(); i += stride) best = std::max<double>(best, scores[i]);
  double total = 0;
  for (size_t i = 0; i < scores.size(); i += stride) total += std::exp(scores[i] - best);
  for (size_t i = 0; i < scores.size(); i += stride)
    scores[i] = static_cast<float>(std::exp(scores[i] - best) / total);
}

// `size` numbers from the start of a row, where rows are `stride` apart.
auto Row(auto& numbers, int64_t row, int64_t stride, int64_t size) {
  return std::span(numbers).subspan(static_cast<size_t>(row * stride), static_cast<size_t>(size));
}

// Returns the number of records.
int64_t CheckRecords(const NetInput& input, std::span<const float> records) {
  const std::string& name = input.layer->name();
  if (std::ssize(records) % input.record_size != 0) {
    throw BadInput("input '{}': {} values are no whole number of records of {}", name,
                   records.size(), input.record_size);
  }
  if (!AllFinite(records)) throw BadInput("input '{}' holds a NaN or an infinity", name);
  const auto limit = static_cast<float>(input.index_limit);
  for (const float value : records) {
    if (limit == 0 || (value >= 0 && value < limit && value == std::floor(value))) continue;
    throw BadInput("input '{}': the net reads {} as an index, from 0 to {}", name, value,
                   limit - 1);
  }
  return std::ssize(records) / input.record_size;
}

int64_t RowsAtOnce(const Job& job, Phase phase) {
  const int64_t batch = PhaseBatchSize(job, phase);
  return job.proto().has_micro_batch() ? std::min<int64_t>(batch, job.proto().micro_batch())
                                       : batch;
}

Error OutOfStep(const std::string& one, int64_t count, const std::string& other,
                int64_t other_count) {
  return BadInput("input '{}' has {}, but input '{}' has {}; give each one record for each sample",
                  one, Counted(count, "record"), other, other_count);
}

// Skipped records, and the padding of a short sequence, are zeros or the `padding_index`. A record
// that is longer than the input's loses only padding.
std::vector<float> ReadBatch(const NetInput& input, const NewData& data, int64_t first,
                             int64_t rows) {
  std::vector<float> records(static_cast<size_t>(rows * input.record_size),
                             static_cast<float>(input.layer->store_conf().padding_index()));
  ForEachInParallel(rows, data.records->threads(), [&](int64_t row) {
    if (data.skipped[static_cast<size_t>(first + row)]) return;
    std::vector<float> record(static_cast<size_t>(data.record_size));
    data.records->Read(first + row, record);
    if (input.index_limit > 0) CheckIndices(*data.records, first + row, record, input.index_limit);
    std::copy_n(record.begin(), std::min(data.record_size, input.record_size),
                records.begin() + row * input.record_size);
  });
  return records;
}

}  // namespace

TrainedModel::TrainedModel(LoadedJob loaded, const RunOptions& options,
                           const std::optional<std::string>& layer)
    : job_(std::move(loaded.job)),
      phase_(PhaseToRun(job_)),
      question_(FindQuestion(job_, phase_, layer)),
      whole_(job_, phase_, question_.layer, options.batch.value_or(RowsAtOnce(job_, phase_)),
             table_),
      units_(question_.Units(job_, phase_, width())),
      device_(OpenOwnDevice(job_, options)) {
  for (const NetInput& input : whole_.inputs()) {
    input_names_.push_back(input.layer->name());
    input_shapes_.push_back(RecordShape(input.layer->store_conf()));
  }
  DescribeOutput();
  weights_.emplace(device_, table_, whole_.net(),
                   OpenTrained(job_, loaded.saved, table_, whole_.Unused(table_)));
}

void TrainedModel::DescribeOutput() {
  const Meaning meaning = question_.meaning;
  const DataFactsProto& facts = question_.facts();
  const bool of_classes =
      meaning == Meaning::kClassScores || meaning == Meaning::kClassProbabilities || is_binary();
  output_shape_ = whole_.output_shape();
  if (question_.IsOfPixels()) {
    if (output_shape_.size() == 2) output_shape_.insert(output_shape_.begin(), 1);
    return;
  }
  if (of_classes) {
    output_shape_.resize(whole_.steps() > 1 ? 1 : 0);
    output_shape_.push_back(is_binary() ? 2 : width());
  }
  if (whole_.steps() > 1 || meaning == Meaning::kFeatures) return;
  classifies_ = of_classes;
  std::vector<std::string>& names = output_names_;
  if (of_classes || (meaning == Meaning::kYesScores && facts.target().empty())) {
    names.assign(facts.class_name().begin(), facts.class_name().end());
  } else {
    for (const ColumnFactsProto& target : facts.target()) names.push_back(target.name());
  }
  if (names.empty() && !of_classes) return;
  const auto count = static_cast<size_t>(ElementCount(output_shape_));
  while (names.size() < count) names.push_back(std::to_string(names.size()));
  names.resize(count);
}

std::vector<double> TrainedModel::RunInputs(
    const std::map<std::string, std::span<const float>>& records) {
  const std::vector<NetInput>& inputs = whole_.inputs();
  const auto is_given = [&](const std::string& name) { return records.contains(name); };
  if (records.size() != inputs.size() || !std::ranges::all_of(input_names_, is_given)) {
    throw BadInput("give records for each of these inputs by name, and for no other: {}",
                   Join(input_names_));
  }
  int64_t count = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t own = CheckRecords(inputs[i], records.at(input_names_[i]));
    if (i > 0 && own != count) throw OutOfStep(input_names_[0], count, input_names_[i], own);
    count = own;
  }
  std::vector<double> answers;
  for (int64_t first = 0; first < count; first += whole_.rows()) {
    const int64_t rows = std::min(whole_.rows(), count - first);
    std::vector<std::span<const float>> batch;
    batch.reserve(inputs.size());
    for (const NetInput& input : inputs) {
      batch.push_back(
          Row(records.at(input.layer->name()), first, input.record_size, rows * input.record_size));
    }
    const std::vector<double> more = RunBatch(CompiledFor(rows, std::nullopt), batch);
    answers.insert(answers.end(), more.begin(), more.end());
  }
  CheckFinite(answers, "the records");
  return answers;
}

std::vector<NewData> TrainedModel::Open(const std::map<std::string, std::string>& paths) const {
  const std::vector<NetInput>& inputs = whole_.inputs();
  std::vector<const LayerProto*> layers;
  layers.reserve(inputs.size());
  for (const NetInput& input : inputs) layers.push_back(input.layer);
  const std::vector<std::string> files = AssignFiles(job_, layers, paths);
  std::vector<NewData> data;
  for (size_t i = 0; i < inputs.size(); ++i) {
    data.push_back(OpenNewData(job_, *layers[i], input_shapes_[i], files[i], PrintLine));
    if (const int64_t count = data[i].records->size(); count != data[0].records->size()) {
      throw OutOfStep(input_names_[0], data[0].records->size(), input_names_[i], count);
    }
    // Without labels of its own, a text's record has one token more than the net reads.
    const int64_t read = inputs[i].record_size - (layers[i]->store_conf().has_label() ? 0 : 1);
    if (whole_.steps() == 1 && IsTextInput(*layers[i]) && data[i].record_size < read) {
      throw BadInput("{}: its sequences have {}, but the net answers only after {}", files[i],
                     Counted(data[i].record_size, "token"), read);
    }
  }
  return data;
}

void TrainedModel::RunFiles(const std::map<std::string, std::string>& paths,
                            const std::function<void(const Prediction&)>& visit) {
  const std::vector<NetInput>& inputs = whole_.inputs();
  const std::vector<NewData> data = Open(paths);
  Prediction one{
      .count = data[0].records->size(), .source = "", .shape = output_shape_, .values = {}};
  // A short sequence has no output for its padding.
  for (size_t i = 0; i < inputs.size() && whole_.steps() > 1; ++i) {
    if (data[i].record_size < inputs[i].record_size) {
      one.shape[0] = std::min(one.shape[0], data[i].record_size);
    }
  }
  std::vector<float> rounded;
  for (int64_t first = 0; first < one.count; first += whole_.rows()) {
    const int64_t rows = std::min(whole_.rows(), one.count - first);
    std::optional<int64_t> tokens;
    if (whole_.is_sequence() && one.shape[0] < whole_.steps()) {
      tokens = one.shape[0];
    } else if (!whole_.is_sequence() && data.size() == 1 && !data[0].lengths.empty() &&
               job_.proto().has_model_path()) {
      // A published encoder ignores padding, so a batch needs only the length of its longest text.
      const uint32_t longest = std::ranges::max(Row(data[0].lengths, first, 1, rows));
      tokens = std::min<int64_t>(std::bit_ceil(std::max(longest, 16U)), inputs[0].record_size);
    }
    Inference& inference = CompiledFor(rows, tokens);
    std::vector<std::vector<float>> batch(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      batch[i] = ReadBatch(inference.inputs()[i], data[i], first, rows);
    }
    std::vector<double> answers = RunBatch(inference, {batch.begin(), batch.end()});
    for (int64_t row = 0; row < rows; ++row) {
      const std::span<double> answer =
          Row(answers, row, std::ssize(answers) / rows, ElementCount(one.shape));
      one.index = first + row;
      one.source = data[0].records->Where(one.index);
      one.skipped = std::ranges::any_of(data, [&](const NewData& input) -> bool {
        return input.skipped[static_cast<size_t>(one.index)];
      });
      if (one.skipped) {
        std::ranges::fill(answer, NAN);
      } else {
        CheckFinite(answer, one.source);
      }
      rounded.assign(answer.begin(), answer.end());
      one.values = rounded;
      one.doubles = answer;
      visit(one);
    }
  }
}

// A few records need no program for a whole batch, nor short sequences one for the longest.
Inference& TrainedModel::CompiledFor(int64_t rows, std::optional<int64_t> tokens) {
  for (Inference& inference : compiled_) {
    if (inference.rows() >= rows && inference.tokens() == tokens) return inference;
  }
  std::list<Inference> added;
  added.emplace_back(job_, phase_, question_.layer, rows, table_, tokens)
      .Compile(device_, weights_.value().buffers());
  compiled_.splice(compiled_.end(), added);
  return compiled_.back();
}

std::vector<double> TrainedModel::RunBatch(Inference& inference,
                                           const std::vector<std::span<const float>>& records) {
  std::vector<float> outputs = inference.Run(records);
  const auto size = static_cast<size_t>(width());
  const bool binary = is_binary();
  const auto pixels =
      static_cast<size_t>(question_.IsOfPixels() ? LabelSize(question_.answers->store_conf()) : 1);
  std::vector<double> answers;
  answers.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    float& output = outputs[i];
    if (question_.meaning == Meaning::kYesScores) output = 1 / (1 + std::exp(-output));
    if (question_.meaning == Meaning::kClassScores && i % size < pixels)
      Normalize({&output, size - i % size}, pixels);
    if (binary) answers.push_back(1 - output);
    answers.push_back(units_.empty() ? output
                                     : output * units_[i % size].scale + units_[i % size].offset);
  }
  return answers;
}

// A layer's features may be infinite by design, as masked scores are.
void TrainedModel::CheckFinite(std::span<const double> answer, const std::string& source) const {
  const auto is_sound = [&](double value) {
    return question_.meaning == Meaning::kFeatures ? !std::isnan(value) : std::isfinite(value);
  };
  if (std::ranges::all_of(answer, is_sound)) return;
  throw RunFailed(
      "{}: the model's output is NaN or infinite. Check the weights, and that the input is on the "
      "scale of the training data.",
      source);
}

}  // namespace lionet
