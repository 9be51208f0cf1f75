#include "net/net.h"

#include <algorithm>
#include <utility>

#include "job/limits.h"
#include "job/phases.h"
#include "net/layer_call.h"
#include "net/layout.h"
#include "net/lookup.h"
#include "net/rounds.h"
#include "net/test_views.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

bool IsSplitByFeature(const Job& job, const LayerProto& conf) {
  const Layer* layer = Registry<Layer>::Find(TypeName(conf));
  const int dim =
      conf.has_partition_dim() ? conf.partition_dim() : job.proto().neuralnet().partition_dim();
  return dim == 1 && layer != nullptr && layer->split == Layer::kByFeature;
}

// Calls the layer for each micro-batch and, if it is split by feature, on each worker.
void BuildLayer(NetUnderConstruction& building, const LayerProto& conf, const Layer& layer) {
  const NetPlan& plan = building.plan;
  const bool split = plan.workers > 1 && IsSplitByFeature(building.job, conf);
  std::vector<LayerOutput> outputs(plan.micro_batches.size());
  int64_t parameters = 0;
  for (int micro_batch = 0; micro_batch < std::ssize(outputs); ++micro_batch) {
    for (int share = 0, shares = 1; share < shares; ++share) {
      LayerCall call(building, conf, micro_batch,
                     split ? share : plan.micro_batches[micro_batch].worker, split);
      call.Run(layer, outputs[micro_batch]);
      if (building.net.graph.nodes.size() > kMaxNodes) {
        throw BadInput("with it, the unrolled net is past the limit of {} operations", kMaxNodes);
      }
      shares = call.share_count();
      parameters = call.parameter_count();
    }
  }
  const std::vector<LayerOutput::Part>& parts = outputs[0].parts;
  Shape shape = JobShape(parts[0].tensor);
  if (parts.size() > 1)
    shape[parts[0].tensor.is_sequence ? shape.size() - 1 : 1] = parts.back().features.end;
  building.net.layers.push_back({conf.name(),
                                 TypeName(conf),
                                 {shape.begin() + 1, shape.end()},
                                 parameters,
                                 outputs[0].steps,
                                 parts[0].tensor.value.id(),
                                 parts[0].tensor.channels_last,
                                 parts[0].tensor.is_sequence});
  building.outputs[conf.name()] = std::move(outputs);
}

// The rows of a layer's output at each time step, in the first micro-batch.
int64_t RowsOf(const NetUnderConstruction& building, const LayerProto& layer) {
  const LayerOutput& output = building.outputs.at(layer.name())[0];
  return output.parts[0].tensor.value.size(0) / output.steps;
}

bool CutsOrJoinsBatch(const LayerProto& layer) {
  const LayerTraits traits = TraitsOf(layer);
  return (traits.flow == Flow::kJoins || traits.flow == Flow::kCuts) && traits.axis == 0;
}

// A layer that cuts or joins works along the batch unless it is told otherwise, and it is a later
// layer that then finds its sources unequal. This throws if that is why `failed` failed.
void BlameBatchAxis(const NetUnderConstruction& building, const LayerProto& failed) {
  if (CutsOrJoinsBatch(failed)) return;
  const int64_t batch = building.plan.micro_batches[0].rows;
  const LayerProto* culprit = nullptr;
  bool needs_batch = TraitsOf(failed).role == Role::kOutput;
  for (const std::string& name : failed.srclayers()) {
    if (!building.outputs.contains(name)) return;
    const LayerProto& source =
        **std::ranges::find(building.wiring.layers(), name, &LayerProto::name);
    if (RowsOf(building, source) == batch) {
      needs_batch = true;
    } else {
      culprit = &source;
    }
  }
  if (culprit == nullptr || !needs_batch) return;
  const int64_t rows = RowsOf(building, *culprit);
  while (!CutsOrJoinsBatch(*culprit)) {
    const std::vector<Wire> wires = building.wiring.Wires(*culprit);
    if (wires.empty()) return;
    culprit = wires[0].source;
  }
  const bool joins = TraitsOf(*culprit).flow == Flow::kJoins;
  throw BadInput(
      "{0}: layer '{1}': it {2} along the batch, as its `{3}` is 0, so '{4}' gets {5} rows for a "
      "batch of {6}; set `{3}: 1` for features or channels",
      building.job.Where(*culprit), culprit->name(),
      joins ? "joins its sources" : "cuts its source", joins ? "concate_dim" : "slice_dim",
      failed.name(), rows, batch);
}

// The layer whose accuracy is reported under the bare name: the first loss of the last scores, as a
// prediction is that of the last loss, or else their first metric.
const LayerProto* MainClassifier(const Job& job, Phase phase) {
  const LayerProto* loss = nullptr;
  const LayerProto* measure = nullptr;
  for (const LayerProto* layer : job.Layers(phase)) {
    const LayerTraits traits = TraitsOf(*layer);
    const bool classifies =
        traits.meaning != Meaning::kTargets && traits.meaning != Meaning::kFeatures;
    if (traits.role != Role::kMetric && (traits.role != Role::kLoss || !classifies)) continue;
    const LayerProto*& last = traits.role == Role::kLoss ? loss : measure;
    if (last == nullptr || !std::ranges::equal(last->srclayers(), layer->srclayers())) last = layer;
  }
  return loss != nullptr ? loss : measure;
}

// Differentiation leaves the graph in the scope of the layer at which it failed.
void AddGradients(NetUnderConstruction& building) {
  try {
    ParameterInputs& parameters = building.parameters;
    const std::vector<Term>& objective = building.net.objective;
    parameters.AddGradientOutputs(
        building.plan.scales_loss ? parameters.Scaled(objective) : objective,
        building.plan.workers);
  } catch (const Error& error) {
    const std::vector<const LayerProto*>& layers = building.wiring.layers();
    const auto layer = std::ranges::find(layers, building.net.graph.scope.layer, &LayerProto::name);
    if (layer == layers.end()) throw;
    const LayerTraits traits = TraitsOf(**layer);
    throw Error(error.kind(),
                fmt::format("{}: layer '{}': {}", building.job.Where(**layer), (*layer)->name(),
                            traits.moves_at_random || traits.crops_at_random
                                ? "`cropsize`, `pad` and `mirror` pass no gradient back; put it "
                                  "before every layer that is trained"
                                : error.what()));
  }
}

// Before the layer runs, as a reader's errors name their own place.
Statistics ReadStatistics(const NetPlan& plan, const LayerProto& conf) {
  Statistics statistics;
  if (!plan.read_statistic || !IsStoreInput(conf)) return statistics;
  const auto read = [&](const char* field) {
    statistics[field] = plan.read_statistic(conf, field);
  };
  if (conf.store_conf().has_mean_file()) read("mean_file");
  if (conf.store_conf().has_std_file()) read("std_file");
  return statistics;
}

void CheckTrainable(const Job& job, const Net& net, const ParameterTable& table) {
  const std::string where = job.Where(job.proto(), "neuralnet");
  if (net.objective.empty() && job.proto().train_one_batch().alg() == kCD) {
    throw BadInput("{}: kCD trains an RBM, and the net has no kRBMVis and kRBMHid; use `alg: kBP`",
                   job.Where(job.proto().train_one_batch(), "alg"));
  }
  if (net.objective.empty()) {
    throw BadInput("{}: the training net has no loss; end it with a layer such as kSoftmaxLoss",
                   where);
  }
  if (table.parameters().empty()) throw BadInput("{}: the net has no parameter to train", where);
  if (std::ranges::count(table.parameters(), Parameter::Rule::kFixed, &Parameter::rule) ==
      std::ssize(table.parameters())) {
    throw BadInput("{}: every parameter is frozen, which leaves nothing to train", where);
  }
}

}  // namespace

int NetBlock::Of(ParameterGroup group) {
  const bool shared = group.holder == kServers;
  if (!group.frozen) return shared ? kSharedValues : kOwnValues;
  const auto type = std::ranges::find(kFrozenTypes, group.type) - kFrozenTypes.begin();
  return kFrozen + 2 * static_cast<int>(type) + (shared ? 0 : 1);
}

uint64_t CounterOffset(size_t micro_batch) { return (1 + micro_batch) * kAlignment; }

Net BuildNet(const Job& job, const NetPlan& plan, ParameterTable& table) {
  Net net;
  net.micro_batches = plan.micro_batches;
  net.feed_bytes.assign(plan.workers, CounterOffset(plan.micro_batches.size()));
  NetUnderConstruction building{job, plan, net, {job, net.graph, table}, {job, plan.phase}, {}, {}};
  if (const LayerProto* classifier = MainClassifier(job, plan.phase)) {
    building.metric_owners["accuracy"] = classifier->name();
  }
  TestViews views(building);
  for (const LayerProto* conf : building.wiring.layers()) {
    const auto& layer = Lookup<Layer>(job, *conf, "layer");
    building.statistics = ReadStatistics(plan, *conf);
    try {
      BuildLayer(building, *conf, layer);
      views.Add(*conf, [&] { BuildLayer(building, *conf, layer); });
    } catch (const Error& error) {
      BlameBatchAxis(building, *conf);
      throw Error(error.kind(),
                  fmt::format("{}: layer '{}': {}", job.Where(*conf), conf->name(), error.what()));
    }
  }
  // An evaluation during training finds the parameters where the training net has put them.
  const bool places = plan.trains() || plan.freezes;
  if (places || plan.inference || plan.stepwise) building.parameters.ChooseFrozenTypes();
  if (places) building.parameters.Freeze();
  if (plan.trains()) {
    const size_t forward_nodes = net.graph.nodes.size();
    CheckTrainable(job, net, table);
    AddGradients(building);
    if (job.proto().recompute()) MarkRounds(job, forward_nodes, net.graph);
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

}  // namespace lionet
