#include "train/debug/diagnosis.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/passes.h"

namespace lionet {
namespace {

std::vector<bool> LeavesItsLayer(const Graph& graph) {
  std::vector<bool> leaves(graph.types.size());
  for (const Output& output : graph.outputs) leaves[output.value] = true;
  const std::vector<int> producers = graph.Producers();
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (graph.nodes[producers[input]].scope.layer != node.scope.layer) leaves[input] = true;
    }
  }
  return leaves;
}

// The net with probes in place of its outputs. Each follows its value at once, so that values live
// no longer than in training. `findings` gets what each would mean, and its position is its name.
Net Probed(Net net, Executable::Options& options, std::vector<wire::Finding>& findings) {
  ValueId last_forward = 0;
  for (const Term& term : net.objective) last_forward = std::max(last_forward, term.value);
  for (const Output& output : net.graph.outputs) {
    if (output.location.block != NetBlock::kMetrics) continue;
    last_forward = std::max(last_forward, output.value);
  }
  Graph& graph = net.graph;
  graph = Prune(std::move(graph));
  const std::vector<bool> leaves = LeavesItsLayer(graph);
  graph.outputs.clear();
  for (const Node& node : std::exchange(graph.nodes, {})) {
    graph.nodes.push_back(node);
    graph.scope = node.scope;
    for (const ValueId value : node.outputs) {
      if (!leaves[value] || graph.types[value].dtype != DType::kFloat32 ||
          node.As<node::Constant>() != nullptr) {
        continue;
      }
      wire::Finding& finding = findings.emplace_back();
      finding.set_position(std::ssize(findings));
      finding.set_layer(node.scope.layer);
      finding.set_backward(value > last_forward);
      options.outputs[std::to_string(finding.position())] =
          Sum(Reshape(Value(graph, value) * 0, {-1}), 0).id();
    }
  }
  return net;
}

}  // namespace

std::optional<wire::Finding> Diagnose(Device& device, const ParameterBuffers& parameters,
                                      const Hooks& hooks, const Batches& batches,
                                      const std::vector<Pass>& passes, const BatchPlace& place) {
  std::map<const Net*, std::vector<Pass>> by_net;
  for (const Pass& pass : passes) by_net[pass.net].push_back(pass);
  std::optional<wire::Finding> first;
  for (const auto& [net, its_passes] : by_net) {
    std::vector<wire::Finding> findings;
    Executable::Options options{parameters, its_passes[0].part};
    Net probed = Probed(*net, options, findings);
    const Executable executable = Compile(device, std::move(probed), options);
    const Action run = executable.Capture(hooks);
    for (const Pass& pass : its_passes) {
      std::vector<std::byte> feed(static_cast<size_t>(executable.feed().size));
      batches.Fill(pass, place, feed);
      executable.Feed(feed);
      run();
      const auto bad = std::ranges::find_if(findings, [&](const wire::Finding& finding) {
        return std::isnan(executable.Read(std::to_string(finding.position()))[0]);
      });
      if (bad != findings.end() && (!first || bad->position() < first->position())) first = *bad;
    }
  }
  return first;
}

}  // namespace lionet
