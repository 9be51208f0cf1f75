#include "formats/onnx/draft.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "data/schema.h"
#include "data/schema_inference.h"
#include "data/values.h"
#include "driver/onnx_graphs.h"
#include "driver/weights.h"
#include "formats/imported_job.h"
#include "formats/onnx/head.h"
#include "job/excerpt.h"
#include "launch/console.h"
#include "predict/question.h"

namespace lionet::onnx {
namespace {

Signature SignatureOf(const std::string& path, const OnnxFile& file) {
  try {
    return Signature(file.model().graph());
  } catch (const Error& error) {
    throw BadInput("{}: {}", path, error.what());
  }
}

}  // namespace

Draft::Draft(const OnnxImportOptions& options)
    : options_(options), file_(options.model), signature_(SignatureOf(options.model, file_)) {
  for (const Port& port : signature_.inputs) taken_.insert(port.name);
  net_ = Unused("net");
  if (options.shape) GiveShape(*options.shape);
}

std::string Draft::Unused(std::string name) {
  while (!taken_.insert(name).second) name += "_";
  return name;
}

// It is for each input whose free sizes it fits.
void Draft::GiveShape(const Shape& shape) {
  const auto fits = [](int64_t size, int64_t given) { return size == -1 || size == given; };
  bool is_used = false;
  for (Port& port : signature_.inputs) {
    if (port.shape && !std::ranges::equal(port.SampleShape(), shape, fits)) continue;
    port = {port.name, port.type, shape, std::nullopt};
    is_used = true;
  }
  if (is_used) return;
  throw BadInput("--shape {} fits no input of {}, whose first takes samples of {}", ToString(shape),
                 options_.model, signature_.inputs[0].SampleText());
}

std::string Draft::NetLayer(const Names& sources, const std::string& settings) const {
  return fmt::format(
      "  layer {{\n"
      "    name: {} type: kOnnx srclayers: {}\n"
      "    onnx_conf {{ path: {}{} }}\n"
      "  }}\n",
      Quoted(net_), QuotedList(sources), Quoted(Absolute(options_.model).string()), settings);
}

Names Draft::InputNames() const {
  Names names;
  for (const Port& port : signature_.inputs) names.push_back(port.name);
  return names;
}

std::string Draft::JobWith(const std::string& layers, const std::string& settings) const {
  return fmt::format("checkpoint_path: {}\n{}{}\nneuralnet {{\n{}}}\n",
                     Quoted(Absolute(options_.model).string()),
                     file_.Weights().empty() ? "allow: kNothingLoaded\n" : "", settings, layers);
}

Shape Draft::Build(const std::string& job) {
  try {
    const Job whole =
        WithOnnxGraphs(WithSchemas(UnwrittenJob(options_.output, job), {.phases = {kTrain}}));
    ParameterTable table(0);
    const Net net = BuildPredictingNet(whole, kTrain, table);
    weights_ = table.WeightCount();
    parameters_.clear();
    for (const Parameter& parameter : table.parameters()) parameters_.push_back(parameter.name);
    return std::ranges::find(net.layers, net_, &LayerSummary::name)->shape;
  } catch (const Error& error) {
    std::string_view message = error.what();
    const std::string place = fmt::format("{}: layer '{}': ", options_.output, net_);
    if (!message.starts_with(place)) throw;
    throw Error(error.kind(), fmt::format("{}: {}", options_.model, message.substr(place.size())));
  }
}

void Draft::Report() const {
  PrintLine(fmt::format("Wrote {}: {} weights in {}", options_.output, weights_,
                        Counted(std::ssize(parameters_), "parameter")));
  if (!parameters_.empty()) PrintLine("They are: " + Excerpt(SomeNames(parameters_), 1000));
  if (HasFoldedBatchNorm(file_.model())) {
    PrintLine(
        "The exporter has folded batch norm into the weights. The net predicts the same, but "
        "trains without it, and so needs a small learning rate. To keep it, export with "
        "optimize=False (do_constant_folding=False under dynamo=False), or use "
        "lionet.Job.from_torch");
  }
  for (const std::string& note : notes_) PrintLine(note);
}

void SetShape(const Shape& shape, StoreProto& store) {
  for (const int64_t size : shape.empty() ? Shape{1} : shape) {
    if (size > kMaxRecordValues) throw BadInput("an input of {} is too large", ToString(shape));
    store.add_shape(static_cast<int32_t>(size));
  }
}

}  // namespace lionet::onnx
