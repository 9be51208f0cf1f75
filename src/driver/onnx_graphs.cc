#include "driver/onnx_graphs.h"

#include <algorithm>

#include "base/fail.h"
#include "job/excerpt.h"
#include "job/findings.h"
#include "job/phases.h"
#include "net/onnx/replay.h"
#include "store/onnx_file.h"

namespace lionet {
namespace {

bool Lists(const OnnxProto& conf, const std::string& name) {
  return std::ranges::any_of(
      conf.parameter(), [&](const std::string& pattern) { return NameMatches(pattern, name); });
}

std::set<std::string> ParametersOf(const LayerProto& layer, const OnnxFile& file) {
  const OnnxProto& conf = layer.onnx_conf();
  if (conf.parameter().empty()) {
    return TraitsOf(layer).role == Role::kLoss ? std::set<std::string>() : file.Weights();
  }
  std::map<std::string, std::string> uses = UsesOf(file.model().graph());
  std::set<std::string> names;
  for (const auto& [name, tensor] : file.tensors()) {
    if (Lists(conf, name) && uses[name].find('c') == std::string::npos) names.insert(name);
  }
  return names;
}

// The layer that has first named each parameter.
using Owners = std::map<std::string, const LayerProto*>;

// Layers share the parameters that they name alike. Two files must not do so by chance.
void CheckShared(const LayerProto& layer, const std::set<std::string>& parameters, Owners& owners) {
  for (const std::string& name : parameters) {
    const LayerProto& owner = *owners.try_emplace(name, &layer).first->second;
    if (owner.name() == layer.name() || owner.onnx_conf().path() == layer.onnx_conf().path() ||
        Lists(layer.onnx_conf(), name)) {
      continue;
    }
    throw BadInput(
        "its file has a parameter '{}', as that of '{}' does. Rename it in one file or, "
        "if the two are to share it, list the layer's parameters as `parameter`",
        Excerpt(name), owner.name());
  }
}

// Adds the files that have parameters to the patch's `checkpoint_path`.
OnnxFactsProto ReadFacts(const Job& job, const LayerProto& layer, Owners& owners, JobProto& patch) {
  const OnnxProto& conf = layer.onnx_conf();
  OnnxFactsProto facts;
  std::set<std::string> all;
  const auto read = [&](const std::string& path) {
    const OnnxFile file(job.ResolveInput(path));
    const std::set<std::string> parameters = ParametersOf(layer, file);
    const size_t known = owners.size();
    CheckShared(layer, parameters, owners);
    if (owners.size() > known) patch.add_checkpoint_path(path);
    all.insert(parameters.begin(), parameters.end());
    const int64_t batch = onnx::Signature(file.model().graph()).batch.value_or(1);
    if (batch > onnx::kMostIndices) throw BadInput("{} has a batch of {}", path, batch);
    facts.set_batch(static_cast<int32_t>(batch));
    return Pack(file.WithConstants(parameters));
  };
  facts.set_model(read(conf.path()));
  if (conf.has_evaluation_path()) facts.set_evaluation_model(read(conf.evaluation_path()));
  for (const std::string& pattern : conf.parameter()) {
    const auto matches = [&](const std::string& name) { return NameMatches(pattern, name); };
    if (pattern == "*" || std::ranges::any_of(all, matches)) continue;
    throw BadInput("`parameter` names '{}', which is no initialiser of floats that can train",
                   Excerpt(pattern));
  }
  return facts;
}

// False if it is not free.
bool FixBatchAtOne(onnx::GraphProto& graph) {
  const onnx::Signature signature(graph);
  if (signature.batch) return false;
  for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
    const auto port = std::ranges::find(signature.inputs, input.name(), &onnx::Port::name);
    if (port == signature.inputs.end() || !port->shape) continue;
    auto& shape = *input.mutable_type()->mutable_tensor_type()->mutable_shape();
    auto& axis = *shape.mutable_dim(port->batch_axis.value_or(0));
    axis.set_dim_param("batch");
    axis.set_dim_value(1);
  }
  return true;
}

}  // namespace

Job WithOnnxGraphs(const Job& job, const std::optional<JobProto>& trained) {
  JobProto patch;
  Owners owners;
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    if (!layer.onnx_conf().has_path()) continue;
    const LayerProto* earlier = trained ? Namesake(*trained, layer, FirstPhase(layer)) : nullptr;
    const bool is_known = earlier != nullptr && earlier->onnx_conf().has_facts() &&
                          earlier->onnx_conf().path() == layer.onnx_conf().path();
    LayerProto change = Selector(layer);
    try {
      *change.mutable_onnx_conf()->mutable_facts() =
          is_known ? earlier->onnx_conf().facts() : ReadFacts(job, layer, owners, patch);
    } catch (const Error& error) {
      throw BadInput("{}: layer '{}': {}", job.Where(layer), layer.name(), error.what());
    }
    *patch.mutable_neuralnet()->add_layer() = std::move(change);
  }
  if (trained || !job.proto().checkpoint_path().empty()) patch.clear_checkpoint_path();
  return WithFindings(job, patch);
}

std::optional<Job> WithOnnxBatchesOfOne(const Job& job) {
  JobProto patch;
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    if (!layer.onnx_conf().has_facts()) continue;
    const OnnxFactsProto& facts = layer.onnx_conf().facts();
    const bool is_apart = facts.has_evaluation_model();
    onnx::ModelProto model = onnx::Unpack(is_apart ? facts.evaluation_model() : facts.model());
    if (!FixBatchAtOne(*model.mutable_graph())) continue;
    LayerProto& change = *patch.mutable_neuralnet()->add_layer() = Selector(layer);
    OnnxFactsProto& fixed = *change.mutable_onnx_conf()->mutable_facts();
    *(is_apart ? fixed.mutable_evaluation_model() : fixed.mutable_model()) = Pack(model);
  }
  return patch.has_neuralnet() ? std::optional(WithFindings(job, patch)) : std::nullopt;
}

TensorSource OpenOnnxWeights(const Job& job, const std::filesystem::path& path) {
  const OnnxFile file(path);
  const std::set<std::string> weights = file.Weights();
  TensorSource source{file.tensors(), {}};
  std::erase_if(source.tensors, [&](const auto& entry) {
    const auto lists = [&](const LayerProto& layer) {
      return Lists(layer.onnx_conf(), entry.first);
    };
    return !weights.contains(entry.first) &&
           std::ranges::none_of(job.proto().neuralnet().layer(), lists);
  });
  Scan(source.tensors);
  return source;
}

}  // namespace lionet
