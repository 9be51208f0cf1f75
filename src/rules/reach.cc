#include "rules/reach.h"

#include <algorithm>
#include <utility>

#include "job/limits.h"
#include "job/phases.h"
#include "rules/input_files.h"

namespace lionet {
namespace {

// A longer axis is followed only as a whole.
constexpr int64_t kMostEntries = kMaxTimeSteps + 1;

int64_t FirstSize(const LayerSummary& layer) { return layer.shape.empty() ? 1 : layer.shape[0]; }

}  // namespace

void Entries::Add(const Entries& other) {
  if (other.last() > last() || looks_ahead == nullptr) looks_ahead = other.looks_ahead;
  std::vector<Range> both;
  std::ranges::merge(runs, other.runs, std::back_inserter(both), {}, &Range::first, &Range::first);
  runs.clear();
  for (const Range& run : both) {
    if (runs.empty() || run.first > runs.back().end) runs.push_back(run);
    runs.back().end = std::max(runs.back().end, run.end);
  }
}

bool Entries::Meets(const Entries& other) const {
  return std::ranges::any_of(other.runs, [&](const Range& run) {
    const auto next = std::ranges::upper_bound(runs, run.first, {}, &Range::end);
    return next != runs.end() && next->first < run.end;
  });
}

bool Entries::Covers(const Entries& other) const { return Union({*this, other}).runs == runs; }

Entries Union(const std::vector<Entries>& sets) {
  Entries all;
  for (const Entries& set : sets) all.Add(set);
  return all;
}

Reach::Reach(const PhaseNet& net, const LayerProto& input) : net_(net), input_(input) {
  for (const Node& node : net.net().graph.nodes) {
    const auto* attention = node.AsOp<op::Attention>();
    if (attention != nullptr && !attention->causal) sees_all_steps_.insert(node.scope.layer);
  }
  for (const LayerProto* layer : net.wiring().layers()) {
    Places& places = places_[layer] = Compute(*layer);
    if (layer->srclayers().empty() || IsType(*layer, kRNNLabel)) continue;
    for (int64_t place = 0; place < std::ssize(places); ++place) {
      Entries& seen = places[place];
      if (seen.last() > place && seen.looks_ahead == nullptr) seen.looks_ahead = layer;
    }
  }
}

Reach::Places Reach::ReadByLoss(const Loss& loss, int source) const {
  // An input's labels and targets are no part of its records.
  if (source == 1 && loss.takes != Feed::Kind::kRecords) {
    return Places(net_.wiring().Steps(*loss.layer));
  }
  return ByStep(*loss.layer, net_.wiring().Wires(*loss.layer).at(source));
}

Reach::Places Reach::Compute(const LayerProto& layer) const {
  const int64_t steps = net_.wiring().Steps(layer);
  const int64_t entries = FirstSize(net_.Summary(layer));
  std::vector<Wire> wires = net_.wiring().Wires(layer);
  if (wires.empty() && HaveSameRecords(net_.job(), layer, input_)) {
    if (entries > kMostEntries) return {{{{0, entries}}}};
    Places own(entries);
    for (int64_t entry = 0; entry < entries; ++entry) own[entry].runs = {{entry, entry + 1}};
    return own;
  }
  Places places(steps);
  if (Corrupts(layer)) return places;
  // These sources give no values to the output.
  if (ReadsLabels(layer) ||
      (IsType(layer, kAttention) && layer.attention_conf().has_padding_index())) {
    wires.pop_back();
  }
  const bool stacks = IsType(layer, kStack) && IsFirstAxis(layer.stack_conf().axis(), layer);
  const bool joins = IsType(layer, kConcate) && layer.concate_conf().concate_dim() == 1;
  if (steps == 1 && (stacks || joins) && entries <= kMostEntries) {
    places.clear();
    for (const Wire& wire : wires) {
      Places part = stacks ? ByStep(layer, wire) : ByEntry(layer, wire);
      if (joins) part.resize(FirstSize(net_.Summary(*wire.source)), Entries(part[0]));
      places.insert(places.end(), part.begin(), part.end());
    }
    return places;
  }
  for (const Wire& wire : wires) {
    const bool keeps = steps == 1 && KeepsEntries(layer, *wire.source);
    const Places read = keeps ? ByEntry(layer, wire) : ByStep(layer, wire);
    if (read.size() > places.size()) places.resize(read.size(), Entries(places[0]));
    for (size_t i = 0; i < places.size(); ++i) places[i].Add(read[std::min(i, read.size() - 1)]);
  }
  if (sees_all_steps_.contains(layer.name())) std::ranges::fill(places, Union(places));
  return places;
}

// The places of a source that are left once a kSlice has handed out a part, or a kGather has
// chosen.
Reach::Places Reach::Picked(const LayerProto& layer, const Wire& wire) const {
  const LayerProto& source = *wire.source;
  Places places = places_.at(&source);
  if (net_.wiring().Steps(source) > 1 || places.size() == 1) return places;
  if (IsType(source, kSlice) && source.slice_conf().slice_dim() > 0) {
    if (source.slice_conf().slice_dim() > 1) return {{}};
    const int64_t size = std::ssize(places) / source.slice_conf().num_slices();
    const auto part = places.begin() + size * net_.wiring().Rank(layer, wire);
    places = Places(part, part + size);
  }
  if (!IsType(layer, kGather) || wire.position > 0 || places.size() == 1) return places;
  if (!IsFirstAxis(layer.gather_conf().axis(), source) || layer.srclayers_size() > 1) return {{}};
  Places chosen;
  for (const int index : layer.gather_conf().index()) chosen.push_back(places.at(index));
  return chosen.empty() ? places : chosen;
}

Reach::Places Reach::ByStep(const LayerProto& layer, const Wire& wire) const {
  const Places source = Picked(layer, wire);
  const Entries all = Union(source);
  const bool over_time = net_.wiring().Steps(*wire.source) > 1;
  const bool gathers = IsType(layer, kGather) && layer.gather_conf().index().empty();
  const bool indexes = IsAnyOf(layer, {kEmbedding, kOneHot, kRNNLabel}) &&
                       std::ssize(source) == ElementCount(net_.Summary(*wire.source).shape);
  const int64_t ahead = IsType(layer, kRNNLabel) ? 1 : 0;
  Places places(net_.wiring().Steps(layer));
  for (int64_t step = 0; step < std::ssize(places); ++step) {
    const std::optional<int64_t> read = wire.map.At(wire.map.steps == 1 ? 0 : step);
    if (!read) continue;
    if (over_time) {
      places[step] = source.at(*read);
    } else if ((gathers || indexes) && source.size() > 1) {
      places[step] = source.at(step - wire.map.active.first + ahead);
    } else {
      places[step] = all;
    }
  }
  return places;
}

// For a layer of one time step.
Reach::Places Reach::ByEntry(const LayerProto& layer, const Wire& wire) const {
  return net_.wiring().Steps(*wire.source) > 1 ? ByStep(layer, wire) : Picked(layer, wire);
}

bool Reach::IsFirstAxis(int axis, const LayerProto& of) const {
  return axis == 1 || axis == -std::ssize(net_.Summary(of).shape);
}

// Whether entry i of the output depends on no later entry of the source.
bool Reach::KeepsEntries(const LayerProto& layer, const LayerProto& source) const {
  if (IsAnyOf(layer, {kSlice, kGather})) return true;
  if (FirstSize(net_.Summary(layer)) != FirstSize(net_.Summary(source))) return false;
  if (IsType(layer, kLayerNorm)) return !IsFirstAxis(layer.layernorm_conf().axis(), layer);
  if (IsType(layer, kInnerProduct)) return net_.Summary(layer).shape.size() > 1;
  return IsAnyOf(
      layer,
      {kSplit, kBridgeSrc, kBridgeDst,       kDummy,  kDropout,           kReshape,  kConcate,
       kAdd,   kEltwise,   kImagePreprocess, kResize, kActivation,        kReLU,     kLeakyReLU,
       kGELU,  kSiLU,      kSigmoid,         kTanh,   kPositionEmbedding, kAttention});
}

// Noise or a mask from another input, applied before any parameter, is how a denoiser begins.
bool Reach::Corrupts(const LayerProto& layer) const {
  return IsAnyOf(layer, {kAdd, kEltwise}) && net_.net().inputs.size() > 1 &&
         !net_.IsLearnt(layer) && net_.Inputs(layer).size() > 1;
}

}  // namespace lionet
