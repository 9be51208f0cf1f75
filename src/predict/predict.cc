// Predictions as CSV, as .npy, or as masks.
#include "lionet/predict.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "data/array/array_file.h"
#include "data/file_kind.h"
#include "data/readers.h"
#include "data/schema_inference.h"
#include "data/table/csv_rows.h"
#include "driver/weights.h"
#include "job/findings.h"
#include "job/phases.h"
#include "launch/console.h"
#include "predict/masks.h"
#include "predict/output_file.h"
#include "predict/trained_model.h"
#include "store/file.h"

namespace lionet {
namespace {

// A spreadsheet would run a cell that starts as a formula does, even in quotes. A leading
// apostrophe makes it text.
std::string Cell(const std::string& text) {
  const size_t first = text.find_first_not_of(' ');
  const bool formula = first != std::string::npos &&
                       !std::isfinite(ParseNumber(text).value_or(NAN)) &&
                       std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos;
  std::string cell = formula ? "'" + text : text;
  if (cell.find_first_of(",;\"\t\r\n") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char letter : cell) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

class CsvLines {
 public:
  CsvLines(const TrainedModel& model, const PredictOptions& options)
      : names_(model.output_names()),
        prefix_(options.layer.value_or("output")),
        doubles_(model.needs_double()),
        top_(model.classifies() ? std::min<size_t>(options.top.value_or(kDefaultTop), names_.size())
                                : 0) {}

  std::string operator()(const Prediction& one) const {
    std::string line = one.index == 0 ? Header(one.values.size()) : "";
    if (one.skipped) return line;  // Each line names its sample, so none falls out of step.
    line += Cell(one.source);
    if (top_ == 0) {
      for (const double value : one.doubles) line += "," + Number(value);
      return line + "\n";
    }
    std::vector<size_t> order(names_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + static_cast<ptrdiff_t>(top_), {},
                              [&](size_t i) { return std::pair(-one.values[i], i); });
    for (const size_t i : std::span(order).first(top_)) {
      line += fmt::format(",{},{:.6g}", Cell(names_[i]), one.values[i]);
    }
    return line + "\n";
  }

 private:
  static constexpr int kDefaultTop = 3;

  // With float32's digits, where those are enough. From 2^24 on it skips whole numbers.
  std::string Number(double value) const {
    return doubles_ || std::abs(value) >= 0x1p24 ? fmt::format("{}", value)
                                                 : fmt::format("{}", static_cast<float>(value));
  }

  std::string Header(size_t values) const {
    std::string line = top_ > 0 ? "input,class,probability" : "input";
    for (size_t rank = 2; rank <= top_; ++rank) {
      line += fmt::format(",class_{0},probability_{0}", rank);
    }
    for (size_t i = 0; i < values && top_ == 0; ++i) {
      line += "," + Cell(names_.empty() ? fmt::format("{}_{}", prefix_, i) : names_[i]);
    }
    return line + "\n";
  }

  const std::vector<std::string>& names_;
  std::string prefix_;
  bool doubles_;
  size_t top_;
};

std::string NpyBytes(const Prediction& one, bool doubles) {
  Shape shape = one.shape;
  shape.insert(shape.begin(), one.count);
  std::string bytes = one.index == 0 ? NpyHeader(shape, doubles ? "<f8" : "<f4") : "";
  const auto values = doubles ? std::as_bytes(one.doubles) : std::as_bytes(one.values);
  return bytes.append(reinterpret_cast<const char*>(values.data()), values.size());
}

std::vector<std::string> PathsOf(const std::map<std::string, std::string>& inputs) {
  std::vector<std::string> paths;
  paths.reserve(inputs.size());
  for (const auto& input : inputs) paths.push_back(input.second);
  return paths;
}

void CheckOutput(const std::string& path, const Job& job, const RunOptions& options,
                 const std::map<std::string, std::string>& inputs) {
  CheckOutputFile(path, job, options, PathsOf(inputs));
  // NumPy and pandas go by the name, and would not read the CSV in such a file.
  for (const char* ending : {".npz", ".gz"}) {
    if (!Lowered(path).ends_with(ending)) continue;
    throw BadInput("--output: predictions are written as .csv or .npy, and not as {}", ending);
  }
}

// An input that has neither a shape nor data of its own takes the shape of the new data.
Job WithShapesOf(const std::map<std::string, std::string>& inputs, const Job& job) {
  JobProto patch;
  for (const LayerProto* layer : job.Layers(PhaseToRun(job))) {
    const StoreProto& store = layer->store_conf();
    const auto file = inputs.find(inputs.contains(layer->name()) ? layer->name() : "");
    if (!IsStoreInput(*layer) || store.shape_size() > 0 || store.has_path() || file == inputs.end())
      continue;
    LayerProto& change = *patch.mutable_neuralnet()->add_layer() = Selector(*layer);
    change.mutable_store_conf()->set_path(file->second);
  }
  if (!patch.has_neuralnet()) return Job(job.source());
  return WithSchemas(WithFindings(job, patch), {.phases = {PhaseToRun(job)}, .only_shapes = true});
}

// A model that was trained on masks writes them, but into a .npy or a .csv. Any other is asked for
// them by a .png, or by a name that ends with a slash.
bool WritesMasks(const Job& job, const PredictOptions& options) {
  const Question question = FindQuestion(job, PhaseToRun(job), options.layer);
  const bool has_masks = question.facts().mask_class_size() > 0;
  if (!options.output) {
    if (!has_masks) return false;
    throw BadInput("name a folder for the masks as --output, or a .npy for their probabilities");
  }
  const std::string ending = Ending(*options.output);
  return has_masks ? ending != ".npy" && ending != ".csv"
                   : ending == ".png" || options.output->ends_with('/');
}

void PredictMasks(LoadedJob loaded, const PredictOptions& options,
                  const std::map<std::string, std::string>& inputs) {
  const Job job = WithShapesOf(inputs, loaded.job);
  const std::filesystem::path output = *options.output;
  if (Ending(output) == ".png") {
    CheckOutputFile(output, job, options.run, PathsOf(inputs));
  } else {
    CheckOutputFolder(output, job, PathsOf(inputs));
  }
  TrainedModel model({Job(job.source()), std::move(loaded.saved)}, options.run, options.layer);
  const Question question = FindQuestion(job, PhaseToRun(job), options.layer);
  if (model.output_shape().size() != 3 || options.top ||
      (question.meaning != Meaning::kClassScores && question.meaning != Meaning::kYesScores)) {
    throw BadInput(
        "--output: masks are for a loss that gives each pixel one class; name a .csv or .npy");
  }
  const std::string& name = model.input_names().front();
  const std::vector<const LayerProto*> layers = job.Layers(PhaseToRun(job));
  const LayerProto& layer = **std::ranges::find(layers, name, &LayerProto::name);
  // The path for all inputs has no name, and so is the first. RunFiles refuses any other.
  const std::string& input = inputs.contains(name) ? inputs.at(name) : inputs.begin()->second;
  MaskWriter writer(output, input, TraitsOf(BackendFor(job, layer, input)).images,
                    layer.store_conf(), question.facts());
  int64_t count = 0;
  model.RunFiles(inputs, [&](const Prediction& one) {
    if (one.skipped) return;
    writer.Write(one);
    ++count;
  });
  PrintLine(fmt::format("Wrote {} to {}", Counted(count, "mask"), *options.output));
}

}  // namespace

void Predict(const PredictOptions& options) {
  std::map<std::string, std::string> inputs = options.named_inputs;
  if (!options.input.empty() || inputs.empty()) inputs[""] = options.input;
  LoadedJob loaded = LoadModel(options.run);
  if (WritesMasks(loaded.job, options)) return PredictMasks(std::move(loaded), options, inputs);
  if (options.output) CheckOutput(*options.output, loaded.job, options.run, inputs);
  const bool as_npy = Lowered(options.output.value_or("")).ends_with(".npy");
  TrainedModel model({WithShapesOf(inputs, loaded.job), std::move(loaded.saved)}, options.run,
                     options.layer);
  const bool doubles = model.needs_double();
  if (options.top && (!model.classifies() || as_npy || *options.top < 1)) {
    throw BadInput("--top is how many classes, from 1, to write as CSV; this output has none");
  }
  const CsvLines lines(model, options);
  int64_t count = 0;
  const auto write_all = [&](const std::function<void(std::string_view)>& write) {
    constexpr size_t kWriteBytes = size_t{1} << 16;
    // A slow model's lines do not wait for a full buffer, so a pipe's reader sees them, or stops
    // us.
    constexpr std::chrono::milliseconds kLongestWait(100);
    auto written = std::chrono::steady_clock::now();
    std::string pending;
    model.RunFiles(inputs, [&](const Prediction& one) {
      pending += as_npy ? NpyBytes(one, doubles) : lines(one);
      if (!one.skipped) ++count;
      const auto now = std::chrono::steady_clock::now();
      if (pending.size() < kWriteBytes && now - written < kLongestWait) return;
      write(std::exchange(pending, {}));
      written = now;
    });
    write(pending);
  };
  if (!options.output) {
    write_all(PrintResult);
    return;
  }
  ReplaceFileBy(*options.output, [&](const File& file) {
    write_all([&](std::string_view bytes) { file.Write(bytes); });
  });
  PrintLine(fmt::format("Wrote {} to {}", Counted(count, "prediction"), *options.output));
}

}  // namespace lionet
