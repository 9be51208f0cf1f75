#include "train/diagnosis.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/passes.h"

namespace lionet {
namespace {

constexpr int kProbes = NetBlock::kCount;  // The block of the probes' results.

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
      graph.AddOutput(Sum(Reshape(Value(graph, value) * 0, {-1}), 0),
                      {kProbes, findings.size() * uint64_t{sizeof(float)}});
      wire::Finding& finding = findings.emplace_back();
      finding.set_position(std::ssize(findings));
      finding.set_layer(node.scope.layer);
      finding.set_backward(value > last_forward);
    }
  }
  return graph;
}

}  // namespace

std::optional<wire::Finding> Diagnose(Device& device, Exchange& exchange, Buffer own_values,
                                      const Batches& batches, const std::vector<Pass>& passes,
                                      const BatchPlace& place) {
  std::map<const Net*, std::vector<Pass>> by_net;
  for (const Pass& pass : passes) by_net[pass.net].push_back(pass);
  std::optional<wire::Finding> first;
  for (const auto& [net, its_passes] : by_net) {
    const int part = its_passes[0].part;
    std::vector<wire::Finding> findings;
    Program program(device, FuseMaps(Cut(Prune(Probed(*net, findings)), part)));
    Blocks blocks(kProbes + 1);
    blocks[NetBlock::kSharedValues] = exchange.values();
    blocks[NetBlock::kOwnValues] = own_values;
    blocks[NetBlock::kFeed] = device.Allocate(net->feed_bytes[part]);
    blocks[NetBlock::kMetrics] = device.Allocate(net->metric_floats * sizeof(float));
    blocks[kProbes] = device.Allocate(findings.size() * sizeof(float));
    const std::function<void()> run =
        Capture(device, program, blocks, exchange.TransferPauses(program, blocks));
    std::vector<std::byte> feed(net->feed_bytes[part]);
    for (const Pass& pass : its_passes) {
      batches.Fill(pass, place, feed);
      device.backend().Upload(feed, blocks[NetBlock::kFeed]);
      run();
      const std::vector<float> probes = device.Read(blocks[kProbes]);
      const auto bad = std::ranges::find_if(probes, [](float probe) { return std::isnan(probe); });
      if (bad == probes.end()) continue;
      const wire::Finding& finding = findings[bad - probes.begin()];
      if (!first || finding.position() < first->position()) first = finding;
    }
  }
  return first;
}

}  // namespace lionet
