#include "train/debug/diagnosis.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/passes.h"
#include "train/debug/probe_program.h"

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

// The net's graph with probes as its only outputs. Each follows its value at once, so that values
// live no longer than in training. `findings` gets what each probe would mean.
Graph Probed(const Net& net, std::vector<wire::Finding>& findings) {
  ValueId last_forward = 0;
  for (const Term& term : net.objective) last_forward = std::max(last_forward, term.value);
  for (const Output& output : net.graph.outputs) {
    if (output.location.block != NetBlock::kMetrics) continue;
    last_forward = std::max(last_forward, output.value);
  }
  Graph graph = Prune(net.graph);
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
      AddProbe(Sum(Reshape(Value(graph, value) * 0, {-1}), 0));
      wire::Finding& finding = findings.emplace_back();
      finding.set_position(std::ssize(findings));
      finding.set_layer(node.scope.layer);
      finding.set_backward(value > last_forward);
    }
  }
  return graph;
}

}  // namespace

std::optional<wire::Finding> Diagnose(Device& device, Exchange& exchange, const Blocks& parameters,
                                      const Batches& batches, const std::vector<Pass>& passes,
                                      const BatchPlace& place) {
  std::map<const Net*, std::vector<Pass>> by_net;
  for (const Pass& pass : passes) by_net[pass.net].push_back(pass);
  std::optional<wire::Finding> first;
  for (const auto& [net, its_passes] : by_net) {
    std::vector<wire::Finding> findings;
    ProbeProgram program(device, exchange, parameters, its_passes[0], Probed(*net, findings));
    for (const Pass& pass : its_passes) {
      const std::vector<float> probes = program.Run(batches, pass, place);
      const auto bad = std::ranges::find_if(probes, [](float probe) { return std::isnan(probe); });
      if (bad == probes.end()) continue;
      const wire::Finding& finding = findings[bad - probes.begin()];
      if (!first || finding.position() < first->position()) first = finding;
    }
  }
  return first;
}

}  // namespace lionet
