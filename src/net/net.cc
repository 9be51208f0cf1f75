#include "net/net.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/passes.h"
#include "job/phases.h"
#include "net/layer_call.h"
#include "net/layout.h"
#include "net/lookup.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

// Each layer after its sources, and otherwise in file order.
std::vector<const LayerProto*> SortLayers(const Job& job, Phase phase) {
  std::vector<const LayerProto*> waiting = job.Layers(phase);
  std::vector<const LayerProto*> sorted;
  std::set<std::string> built;
  while (!waiting.empty()) {
    const auto next = std::ranges::find_if(waiting, [&](const LayerProto* layer) {
      return std::ranges::all_of(layer->srclayers(),
                                 [&](const std::string& source) { return built.contains(source); });
    });
    if (next == waiting.end()) {
      throw BadInput("{}: layer '{}' cannot be computed, as its `srclayers` lead into a circle",
                     job.Where(*waiting[0], "srclayers"), waiting[0]->name());
    }
    built.insert((*next)->name());
    sorted.push_back(*next);
    waiting.erase(next);
  }
  return sorted;
}

bool IsSplitByFeature(const Job& job, const LayerProto& conf) {
  const Layer* layer = Registry<Layer>::Find(TypeName(conf));
  const int dim =
      conf.has_partition_dim() ? conf.partition_dim() : job.proto().neuralnet().partition_dim();
  return dim == 1 && layer != nullptr && layer->split == Layer::kByFeature;
}

// Calls the layer for each piece and, if it is split by feature, on each worker.
void BuildLayer(NetUnderConstruction& building, const LayerProto& conf, const Layer& layer) {
  const NetPlan& plan = building.plan;
  const bool split = plan.workers > 1 && IsSplitByFeature(building.job, conf);
  std::vector<LayerOutput> outputs(plan.pieces.size());
  int64_t parameters = 0;
  for (int piece = 0; piece < std::ssize(outputs); ++piece) {
    for (int share = 0, shares = 1; share < shares; ++share) {
      LayerCall call(building, conf, piece, split ? share : plan.pieces[piece].worker, split);
      outputs[piece].parts.push_back(call.Run(layer));
      shares = call.share_count();
      parameters = call.parameter_count();
    }
  }
  const std::vector<LayerOutput::Part>& parts = outputs[0].parts;
  Shape shape = JobShape(parts[0].tensor);
  if (parts.size() > 1) shape[1] = parts.back().features.end;
  building.net.layers.push_back(
      {conf.name(), TypeName(conf), {shape.begin() + 1, shape.end()}, parameters});
  building.outputs[conf.name()] = std::move(outputs);
}

void CheckAlgorithm(const Job& job) {
  const AlgProto& algorithm = job.proto().train_one_batch();
  if (algorithm.has_user_alg() || (algorithm.has_alg() && algorithm.alg() != kBP)) {
    throw BadInput("{}: Lionet trains by back-propagation; set `alg: kBP`", job.Where(algorithm));
  }
}

}  // namespace

uint64_t CounterOffset(size_t piece) { return (1 + piece) * kAlignment; }

Net BuildNet(const Job& job, const NetPlan& plan, ParameterTable& table) {
  CheckAlgorithm(job);
  Net net;
  net.pieces = plan.pieces;
  net.feed_bytes.assign(plan.workers, CounterOffset(plan.pieces.size()));
  NetUnderConstruction building{job, plan, net, {job, net.graph, table}, {}, {}};
  for (const LayerProto* conf : SortLayers(job, plan.phase)) {
    const Layer& layer = Lookup<Layer>(job, *conf, "layer");
    try {
      BuildLayer(building, *conf, layer);
    } catch (const Error& error) {
      throw Error(error.kind(),
                  fmt::format("{}: layer '{}': {}", job.Where(*conf), conf->name(), error.what()));
    }
  }
  if (plan.phase == kTrain) {
    const std::string where = job.Where(job.proto(), "neuralnet");
    if (net.objective.empty()) {
      throw BadInput("{}: the training net has no loss; end it with a layer such as kSoftmaxLoss",
                     where);
    }
    if (table.parameters().empty()) throw BadInput("{}: the net has no parameter to train", where);
    building.parameters.AddGradientOutputs(net.objective, plan.workers);
  }
  return net;
}

int64_t PhaseBatchSize(const Job& job, Phase phase) {
  const LayerProto* first = nullptr;
  for (const LayerProto* layer : job.Layers(phase)) {
    if (layer->srclayers_size() > 0 || BatchSize(*layer) == 0) continue;
    if (first == nullptr) first = layer;
    if (BatchSize(*layer) != BatchSize(*first)) {
      throw BadInput("{}: input '{}' has a batch of {}, but '{}' has {}; make them equal",
                     job.Where(*layer), layer->name(), BatchSize(*layer), first->name(),
                     BatchSize(*first));
    }
  }
  if (first == nullptr) {
    throw BadInput("{}: the {} net has no input layer with a `batchsize`",
                   job.Where(job.proto(), "neuralnet"), Phase_Name(phase));
  }
  return BatchSize(*first);
}

bool SplitsByFeature(const Job& job) {
  return std::ranges::any_of(job.proto().neuralnet().layer(),
                             [&](const LayerProto& conf) { return IsSplitByFeature(job, conf); });
}

Graph WorkerGraph(const Net& net, int worker) { return FuseMaps(Cut(Prune(net.graph), worker)); }

}  // namespace lionet
