#include "rules/phase_net.h"

#include <algorithm>

#include "base/fail.h"
#include "job/phases.h"

namespace lionet {
namespace {

// A layer asks for labels or targets by adding their place in the feed to the graph.
std::string_view TakenBy(const Net& net, const LayerProto& loss) {
  for (const Node& node : net.graph.nodes) {
    const auto* input = node.As<node::Input>();
    if (input == nullptr || input->location.block != NetBlock::kFeed) continue;
    if (node.scope.layer != loss.name()) continue;
    for (const Feed& feed : net.feeds) {
      if (feed.offset == input->location.offset &&
          net.micro_batches[feed.micro_batch].worker == node.scope.worker &&
          (feed.field == kLabelField || feed.field == kTargetsField)) {
        return feed.field;
      }
    }
  }
  return {};
}

}  // namespace

PhaseNet::PhaseNet(const TrainingPlan& plan, Phase phase)
    : plan_(plan), phase_(phase), wiring_(plan.job(), phase) {
  for (const LayerSummary& summary : net().layers) summaries_[summary.name] = &summary;
  for (const LayerProto* layer : wiring_.layers()) {
    layers_[layer->name()] = layer;
    if (!ReadsLabels(*layer)) continue;
    const std::vector<Wire> wires = wiring_.Wires(*layer);
    losses_.push_back({layer, wires.at(0).source, wires.at(1).source, TakenBy(net(), *layer),
                       TraitsOf(*layer).meaning});
  }
}

Layers PhaseNet::Inputs(const LayerProto& layer) const {
  Layers inputs = Upstream(job(), phase_, layer);
  std::erase_if(inputs, [&](const LayerProto* other) {
    return std::ranges::count(net().inputs, other, &NetInput::layer) == 0;
  });
  return inputs;
}

bool PhaseNet::IsLearnt(const LayerProto& layer) const {
  return std::ranges::any_of(Upstream(job(), phase_, layer), [&](const LayerProto* other) {
    return Summary(*other).parameters > 0;
  });
}

std::string PhaseNet::At(const LayerProto& layer) const {
  return fmt::format("{}: layer '{}'", job().Where(layer), layer.name());
}

Layers Upstream(const Job& job, Phase phase, const LayerProto& layer) {
  Layers layers = job.Layers(phase);
  std::map<std::string, const LayerProto*> unseen;
  for (const LayerProto* other : layers) unseen[other->name()] = other;
  for (std::vector<std::string> names = {layer.name()}; !names.empty();) {
    const auto next = unseen.extract(names.back());
    names.pop_back();
    if (next.empty()) continue;
    names.insert(names.end(), next.mapped()->srclayers().begin(), next.mapped()->srclayers().end());
  }
  std::erase_if(layers, [&](const LayerProto* other) { return unseen.contains(other->name()); });
  return layers;
}

}  // namespace lionet
