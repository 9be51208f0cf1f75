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
    if (layer->srclayers().empty() || TraitsOf(*layer).role == Role::kLabels) continue;
    for (int64_t place = 0; place < std::ssize(places); ++place) {
      Entries& seen = places[place];
      if (seen.last() > place && seen.looks_ahead == nullptr) seen.looks_ahead = layer;
    }
  }
}

Reach::Places Reach::ReadByLoss(const Loss& loss, int source) const {
  const int64_t steps = net_.wiring().Steps(*loss.layer);
  const LayerSummary& prediction = net_.Summary(*loss.prediction);
  const bool by_token = steps == 1 && prediction.is_sequence;
  Places places(by_token ? FirstSize(prediction) : steps);
  // An input's labels and targets are no part of its records, but a token's label is the next one.
  if (source == 1 && !loss.takes.empty()) {
    if (!IsTextInput(*loss.target) || !HaveSameRecords(net_.job(), *loss.target, input_))
      return places;
    for (int64_t i = 0; i < std::ssize(places); ++i) places[i].runs = {{i + 1, i + 2}};
    return places;
  }
  const Wire wire = net_.wiring().Wires(*loss.layer).at(source);
  if (!by_token) return ByStep(*loss.layer, wire);
  const Places read = ByEntry(*loss.layer, wire);
  return read.size() == places.size() ? read : Places(places.size(), Union(read));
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
  const LayerTraits traits = TraitsOf(layer);
  // These sources give no values to the output.
  if (ReadsLabels(layer) || traits.last_is_mask) wires.pop_back();
  const bool stacks = traits.flow == Flow::kStacks && IsFirstAxis(traits.axis, layer);
  const bool joins = traits.flow == Flow::kJoins && traits.axis == 1;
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
  if (SeesAllSteps(layer)) std::ranges::fill(places, Union(places));
  return places;
}

// The places of a source that are left once it has handed out a part, or the layer has picked some.
Reach::Places Reach::Picked(const LayerProto& layer, const Wire& wire) const {
  const LayerProto& source = *wire.source;
  Places places = places_.at(&source);
  if (net_.wiring().Steps(source) > 1 || places.size() == 1) return places;
  if (const LayerTraits cut = TraitsOf(source); cut.flow == Flow::kCuts && cut.axis > 0) {
    // A sequence's tokens all keep their places when its features are cut.
    if (cut.axis > 1) return net_.Summary(source).is_sequence ? places : Places(1);
    const int64_t size = std::ssize(places) / cut.parts;
    const auto part = places.begin() + size * net_.wiring().Rank(layer, wire);
    places = Places(part, part + size);
  }
  const LayerTraits traits = TraitsOf(layer);
  if (traits.flow != Flow::kPicks || wire.position > 0 || places.size() == 1) return places;
  if (!IsFirstAxis(traits.axis, source) || layer.srclayers_size() > 1) return {{}};
  Places chosen;
  for (const int index : traits.picked) chosen.push_back(places.at(index));
  return chosen.empty() ? places : chosen;
}

Reach::Places Reach::ByStep(const LayerProto& layer, const Wire& wire) const {
  const Places source = Picked(layer, wire);
  const Entries all = Union(source);
  const bool over_time = net_.wiring().Steps(*wire.source) > 1;
  const LayerTraits traits = TraitsOf(layer);
  const bool gathers = traits.flow == Flow::kPicks && traits.picked.empty();
  const bool indexes = traits.flow == Flow::kLooksUp &&
                       std::ssize(source) == ElementCount(net_.Summary(*wire.source).shape);
  Places places(net_.wiring().Steps(layer));
  for (int64_t step = 0; step < std::ssize(places); ++step) {
    const std::optional<int64_t> read = wire.map.At(wire.map.steps == 1 ? 0 : step);
    if (!read) continue;
    if (over_time) {
      places[step] = source.at(*read);
    } else if ((gathers || indexes) && source.size() > 1) {
      places[step] = source.at(step - wire.map.active.first + traits.ahead);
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
  const LayerTraits traits = TraitsOf(layer);
  if (traits.flow == Flow::kCuts || traits.flow == Flow::kPicks) return true;
  if (FirstSize(net_.Summary(layer)) != FirstSize(net_.Summary(source))) return false;
  if (traits.flow == Flow::kAlongAxis) return !IsFirstAxis(traits.axis, layer);
  // A layer that keeps a sequence works on each token by itself, or looks only back.
  return (net_.Summary(layer).is_sequence && net_.Summary(source).is_sequence) ||
         traits.flow == Flow::kElementwise || traits.flow == Flow::kCopies ||
         traits.flow == Flow::kResamples || traits.flow == Flow::kJoins;
}

// Noise or a mask from another input, applied before any parameter, is how a denoiser begins.
bool Reach::Corrupts(const LayerProto& layer) const {
  return TraitsOf(layer).flow == Flow::kElementwise && net_.net().inputs.size() > 1 &&
         !net_.IsLearnt(layer) && net_.Inputs(layer).size() > 1;
}

}  // namespace lionet
