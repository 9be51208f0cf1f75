#include "train/debug/layer_probe.h"

#include <algorithm>
#include <string>

#include "graph/differentiate.h"
#include "net/loss_scale.h"
#include "train/exchange/exchange.h"

namespace lionet {
namespace {

// Which values a parameter's gradient could pass through. What comes before those, such as the
// cropping of images, need have no gradient.
std::vector<bool> FollowsParameter(const Graph& graph) {
  const auto holds_parameters = [](int block) {
    return block == NetBlock::kSharedValues || block == NetBlock::kOwnValues ||
           block >= NetBlock::kFrozen;
  };
  std::vector<bool> follows(graph.types.size());
  for (const Node& node : graph.nodes) {
    const auto* input = node.As<node::Input>();
    const auto* view = node.As<node::View>();
    if (view != nullptr && view->gradient_factor == 0) continue;
    const bool found = input != nullptr ? holds_parameters(input->location.block)
                                        : std::ranges::any_of(
                                              node.inputs, [&](ValueId in) { return follows[in]; });
    for (const ValueId output : node.outputs) follows[output] = found;
  }
  return follows;
}

// The net with the sizes as its only outputs, all on worker 0. Each is taken as soon as its value
// is there, so that values live no longer than in training.
Executable CompileProbes(Device& device, Net net, Executable::Options options,
                         const Parameter* loss_scale, wire::LayerSizes& names) {
  Graph& graph = net.graph;
  const std::vector<bool> follows = FollowsParameter(graph);
  std::multimap<ValueId, std::string> probed;
  std::vector<ValueId> variables;
  std::vector<std::string> layers;
  for (const LayerSummary& layer : net.layers) {
    if (graph.types[layer.output].dtype != DType::kFloat32) continue;
    probed.emplace(layer.output, "activation/" + layer.name);
    if (!follows[layer.output]) continue;
    variables.push_back(layer.output);
    layers.push_back(layer.name);
  }
  // Unscaled, the gradients in float16 would be 0 where training's are not.
  const auto read_scale = [&] {
    const Shard& shard = loss_scale->shards[0];
    return graph.AddInput({shard.shape},
                          {NetBlock::Of(shard.group), shard.group.Bytes(shard.offset)});
  };
  const auto gradients = Differentiate(
      graph,
      loss_scale != nullptr ? ScaledObjective(graph, net.objective, read_scale) : net.objective,
      variables);
  for (size_t i = 0; i < layers.size(); ++i) {
    if (const auto& gradient = gradients[i])
      probed.emplace(gradient->id(), "gradient/" + layers[i]);
  }

  graph.outputs.clear();
  for (const Node& node : std::exchange(graph.nodes, {})) {
    graph.nodes.push_back(node);
    for (const ValueId id : node.outputs) {
      for (auto [probe, end] = probed.equal_range(id); probe != end; ++probe) {
        graph.scope = node.scope;
        const Value value(graph, id);
        const Value squares = Sum(Reshape(value * value, {-1}), 0);
        graph.scope.worker = 0;
        Value size = Sqrt(squares / static_cast<float>(ElementCount(value.shape())));
        if (loss_scale != nullptr && probe->second.starts_with("gradient/")) {
          size = size / Slice(read_scale(), 0, 0, 1);
        }
        options.outputs[probe->second] = size.id();
        names.add_names(probe->second);
      }
    }
  }
  return Compile(device, std::move(net), options);
}

}  // namespace

bool LayerProbe::RunsOn(const TrainingPlan& plan, int worker) {
  return plan.task() == Task::kTrain && plan.job().proto().debug() &&
         worker < plan.exchange().workers_per_copy();
}

LayerProbe::LayerProbe(Device& device, const ParameterBuffers& parameters, Hooks hooks,
                       const Pass& pass, const Parameter* loss_scale)
    : pass_(pass),
      executable_(CompileProbes(device, *pass.net, {parameters, pass.part}, loss_scale, names_)),
      run_(executable_.Capture(std::move(hooks))) {}

wire::LayerSizes LayerProbe::Run(const Batches& batches, const BatchPlace& place) {
  std::vector<std::byte> feed(static_cast<size_t>(executable_.feed().size));
  batches.Fill(pass_, place, feed);
  executable_.Feed(feed);
  run_();
  wire::LayerSizes sizes = names_;
  for (const std::string& name : names_.names()) sizes.add_sizes(executable_.Read(name)[0]);
  return sizes;
}

}  // namespace lionet
