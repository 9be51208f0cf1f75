#include "formats/export.h"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "base/fail.h"
#include "base/logging.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/file_kind.h"
#include "data/image/image_set.h"
#include "driver/load_job.h"
#include "driver/onnx_graphs.h"
#include "driver/weights.h"
#include "formats/huggingface/export.h"
#include "formats/onnx/graph.h"
#include "graph/passes.h"
#include "job/columns.h"
#include "job/phases.h"
#include "launch/console.h"
#include "predict/inference.h"
#include "predict/output_file.h"
#include "predict/question.h"
#include "store/file.h"
#include "store/safetensors.h"

namespace lionet {
namespace {

// Primes that a net's other sizes are unlikely to equal, which could change the graph's form.
constexpr int64_t kBatch = 53;
constexpr int64_t kTwinBatch = 59;

// From a layer's output [rows, ...] to what a Predictor makes of it on the host, but for its units.
Value Answer(Value output, const Question& question) {
  const Value flat = Reshape(output, {output.size(0), -1});
  const int64_t width = flat.size(1);
  if (question.meaning == Meaning::kClassScores && question.IsOfPixels())
    return ChannelsFirst({Softmax(AsImage({output}).value), true}).value;
  if (question.meaning == Meaning::kClassScores) return Softmax(flat);
  if (question.meaning == Meaning::kClassProbabilities) return flat;
  if (question.meaning == Meaning::kYesScores) {
    const Value yes = Sigmoid(flat);
    return question.IsBinary(width) ? Concat({1 - yes, yes}, 1) : Reshape(yes, output.shape());
  }
  return output;
}

// The net, pruned to its answer as [N, (T,) ...].
Net Answering(const Inference& inference, const Question& question) {
  Net net = inference.net();
  net.graph.scope = {question.layer, 0};
  Value answer(net.graph, net.graph.outputs.at(0).value);
  if (inference.is_sequence()) answer = Rows({.value = answer, .is_sequence = true});
  answer = Answer(answer, question);
  if (inference.is_sequence()) {
    answer = Reshape(answer, {inference.rows(), inference.steps(), -1});
  } else if (inference.steps() > 1) {
    Shape shape = answer.shape();
    shape[0] = inference.steps();
    shape.insert(shape.begin(), inference.rows());
    const Value by_step = Reshape(answer, {inference.steps(), inference.rows(), -1});
    answer = Reshape(Transpose(by_step, {1, 0, 2}), shape);
  }
  net.graph.outputs[0].value = answer.id();
  net.graph = Prune(std::move(net.graph));
  return net;
}

// Declares the output, in the targets' `units`. `sample` is the shape that they fill.
void AddOutput(const Held& answer, const std::vector<Unit>& units, const Shape& sample,
               OnnxWriter& writer) {
  const bool doubles = NeedDouble(units);
  const auto stored = [&](const char* name, double Unit::*part) {
    std::vector<double> numbers;
    numbers.reserve(units.size());
    for (const Unit& unit : units) numbers.push_back(unit.*part);
    return doubles
               ? writer.Doubles(name, sample, numbers)
               : writer.Floats(name, sample, std::vector<float>(numbers.begin(), numbers.end()));
  };
  std::string x = doubles ? writer.Cast(answer.name, OnnxWriter::kDouble) : answer.name;
  if (!units.empty()) {
    x = writer.Call("Mul", {x, stored("targets.scale", &Unit::scale)});
    x = writer.Call("Add", {x, stored("targets.offset", &Unit::offset)});
  }
  writer.Output(x, answer.sizes, doubles ? OnnxWriter::kDouble : OnnxWriter::kFloat);
}

// What the positions of the inputs and the output stand for, and how images are cut, a line each.
void AddMetadata(const Job& job, const Inference& inference, const Question& question,
                 const Trained& trained, OnnxWriter& writer) {
  std::map<std::string, std::vector<std::string>> lists;
  for (const NetInput& input : inference.inputs()) {
    const std::string whose = inference.inputs().size() == 1 ? "" : "." + input.layer->name();
    const StoreProto& store = input.layer->store_conf();
    if (!TraitsOf(job, *input.layer).images) {
      for (const ColumnFactsProto& column : store.facts().feature()) {
        std::ranges::copy(ValueNames(column), std::back_inserter(lists["columns" + whose]));
        if (!IsEmbedded(column)) continue;
        lists["categories" + whose + "." + column.name()].assign(column.category().begin(),
                                                                 column.category().end());
      }
      continue;
    }
    const std::string side = store.has_resize() ? std::to_string(store.resize()) : "cover";
    lists["images" + whose] = {"resize=" + (CutSettings(store).stretch() ? "stretch" : side),
                               store.bicubic() ? "filter=bicubic" : "filter=bilinear"};
  }
  for (const std::string& name : question.facts().class_name()) lists["classes"].push_back(name);
  for (const auto& target : question.facts().target()) lists["targets"].push_back(target.name());
  for (const unsigned char byte : trained.vocabulary) {
    lists["vocabulary"].push_back(std::to_string(byte));
  }
  for (auto& list : lists) {
    for (std::string& name : list.second) std::ranges::replace(name, '\n', ' ');
    writer.Property(list.first, Join(list.second, "\n"));
  }
}

void WriteGraph(const Job& job, const std::optional<Saved>& saved, const ExportOptions& options) {
  const Phase phase = PhaseToRun(job);
  const Question question = FindQuestion(job, phase, options.layer);
  ParameterTable table(0);
  // A net that computes whole groups of samples is exported for a fixed batch of one group.
  int64_t group = 1;
  for (const LayerProto* layer : job.Layers(phase)) group = std::lcm(group, TraitsOf(*layer).group);
  const Inference inference(job, phase, question.layer, group > 1 ? group : kBatch, table);
  const Inference twin(job, phase, question.layer, group > 1 ? group : kTwinBatch, table);
  const Trained trained = OpenTrained(job, saved, table, inference.Unused(table));
  OnnxWriter writer(job.proto().name().empty() ? "net" : job.proto().name());
  const Held answer = WriteOnnxGraph(job, Answering(inference, question), Answering(twin, question),
                                     table, trained.Values(table), writer);
  const Shape& output = inference.output_shape();
  const Shape sample(output.begin() + (inference.steps() > 1 ? 1 : 0), output.end());
  AddOutput(answer, question.Units(job, phase, ElementCount(sample)), sample, writer);
  AddMetadata(job, inference, question, trained, writer);
  ReplaceFile(options.output, {writer.Serialized()});
}

// An imported graph may have constants that grow with its batch, such as indices of its samples.
// It has none when it is run for one sample at a time.
void WriteOnnx(const Job& job, const std::optional<Saved>& saved, const ExportOptions& options) {
  try {
    WriteGraph(job, saved, options);
  } catch (const Error&) {
    const std::optional<Job> by_sample = WithOnnxBatchesOfOne(job);
    if (!by_sample) throw;
    WriteGraph(*by_sample, saved, options);
    PrintLine("The exported net gives each sample what the job gives it in a batch of its own");
  }
}

void WriteWeights(const Job& job, const std::optional<Saved>& saved, const ExportOptions& options) {
  if (options.layer) throw BadInput("--layer is for ONNX; a .safetensors file has all the weights");
  ParameterTable table(0);
  BuildPredictingNet(job, PhaseToRun(job), table);
  const std::vector<float> values = OpenTrained(job, saved, table).Values(table);
  std::map<std::string, StoredTensor> tensors;
  for (const Parameter& parameter : table.parameters()) {
    StoredTensor& tensor = tensors[parameter.name] = {parameter.spec.shape, {}};
    tensor.values.resize(static_cast<size_t>(ElementCount(tensor.shape)));
    CopyFromBlock(parameter, parameter.shards.at(0), values, tensor.values);
  }
  // Hugging Face's loaders ask for this entry, which says that the layouts are PyTorch's.
  WriteSafetensors(options.output, tensors, {{"format", "pt"}});
}

void WriteFolder(const ExportOptions& options) {
  const bool is_whole = options.format == "huggingface";
  if (!is_whole && options.format != "peft") {
    throw BadInput("--format is huggingface or peft, not '{}'", options.format.value_or(""));
  }
  if (options.layer) throw BadInput("--layer is for ONNX; a folder has the whole model");
  const auto [job, saved] = LoadModel(options.run);
  (is_whole ? huggingface::ExportModel : huggingface::ExportAdapter)(job, saved, options.output);
}

}  // namespace

void Export(const ExportOptions& options) {
  InitLogging();
  if (options.format) return WriteFolder(options);
  const std::string ending = Ending(options.output);
  if (ending != ".onnx" && ending != ".safetensors") {
    throw BadInput(
        "--output: the name '{}' must end in .onnx or .safetensors; for a folder, give --format",
        options.output);
  }
  const auto [job, saved] = LoadModel(options.run);
  CheckOutputFile(options.output, job, options.run);
  ending == ".onnx" ? WriteOnnx(job, saved, options) : WriteWeights(job, saved, options);
  PrintLine(fmt::format("Wrote {} to {}", FormatBytes(std::filesystem::file_size(options.output)),
                        options.output));
}

}  // namespace lionet
