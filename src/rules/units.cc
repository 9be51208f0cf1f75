#include "rules/units.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "data/dataset.h"
#include "job/columns.h"
#include "job/losses.h"
#include "job/phases.h"

namespace lionet {
namespace {

using Units = std::vector<Unit>;

bool AllAlike(const Units& units) {
  return std::ranges::count(units, units.front()) == std::ssize(units);
}

const LayerProto* FindLayer(const Job& job, Phase phase, const std::string& name) {
  const std::vector<const LayerProto*> layers = job.Layers(phase);
  const auto found = std::ranges::find(layers, name, &LayerProto::name);
  return found == layers.end() ? nullptr : *found;
}

// A category and a date take several values, of which only a date's trend is scaled. In a series,
// each value stands `window` times.
Units ColumnUnits(const google::protobuf::RepeatedPtrField<ColumnFactsProto>& columns,
                  int window = 1) {
  Units units;
  for (const ColumnFactsProto& column : columns) {
    const bool is_scaled = !IsDate(column) || column.date_part(0) == ColumnFactsProto::kTrend;
    units.insert(units.end(), window, is_scaled ? Unit{column.scale(), column.offset()} : Unit{});
    units.resize(units.size() + static_cast<size_t>(window) * (ValueCount(column) - 1));
  }
  return units;
}

// The input's steps, in their order: the table's standardising, the mean and the deviation, and
// then each channel's.
Units RecordUnits(const Job& job, const LayerProto& input) {
  const StoreProto& store = input.store_conf();
  Units units = ColumnUnits(store.facts().feature(), std::max(1, store.window()));
  units.resize(static_cast<size_t>(ElementCount(RecordShape(store))));
  const Scaling scaling(job, input, 1);
  for (size_t i = 0; i < units.size(); ++i) {
    const Unit next = scaling.At(i, units.size());
    units[i] = {units[i].scale * next.scale, units[i].offset + units[i].scale * next.offset};
  }
  return units;
}

// Follows the targets back from a loss to the inputs that read them.
class TargetTrace {
 public:
  TargetTrace(const Job& job, Phase phase, const LayerProto& targets)
      : job_(job), phase_(phase), targets_(targets) {}

  // Of each value of the layer's output, in order; only one, if a layer has picked among them; and
  // none, if they are computed.
  Units Of(const LayerProto& layer) const {
    if (IsStoreInput(layer) && !layer.has_user_type()) return RecordUnits(job_, *AsTrained(layer));
    const LayerTraits traits = TraitsOf(layer);
    const Flow flow = traits.flow;
    const bool joins = flow == Flow::kJoins || flow == Flow::kStacks;
    const bool keeps_order = flow == Flow::kCopies || (flow == Flow::kJoins && traits.axis == 1);
    const bool picks = flow == Flow::kCuts || flow == Flow::kPicks || flow == Flow::kReorders ||
                       flow == Flow::kResamples;
    if (!joins && !keeps_order && !picks) return {};
    Units units;
    for (int i = 0; i < (joins ? layer.srclayers_size() : 1); ++i) {
      const Units part = Of(*FindLayer(job_, phase_, layer.srclayers(i)));
      if (part.empty()) return {};
      units.insert(units.end(), part.begin(), part.end());
    }
    for (Unit& unit : units) unit.scale /= traits.factor;
    return keeps_order ? units : Units{Common(units, layer)};
  }

  // The unit of values whose places `layer` has changed.
  Unit Common(const Units& units, const LayerProto& layer) const {
    if (AllAlike(units)) return units.front();
    throw BadInput(
        "{}: the targets come through layer '{}', which rearranges values of different means or "
        "deviations, so their units are lost. Give the targets an input layer of their own, or "
        "take the scaled answer with --layer {}.",
        job_.Where(layer), layer.name(), AnswerName());
  }

 private:
  std::string AnswerName() const {
    std::string name;
    for (const LayerProto* loss : job_.Layers(phase_)) {
      if (FitsNumbers(job_.proto(), *loss) && loss->srclayers(1) == targets_.name())
        name = loss->srclayers(0);
    }
    return name;
  }

  // The net has learnt the scale of training's input, whatever an evaluation's is.
  const LayerProto* AsTrained(const LayerProto& input) const {
    const LayerProto* trained = FindLayer(job_, kTrain, input.name());
    const bool alike =
        trained != nullptr && RecordShape(trained->store_conf()) == RecordShape(input.store_conf());
    return alike ? trained : &input;
  }

  const Job& job_;
  Phase phase_;
  const LayerProto& targets_;
};

}  // namespace

Units TargetUnits(const Job& job, Phase phase, const LayerProto& targets, int64_t width) {
  const TargetTrace trace(job, phase, targets);
  const StoreProto& store = targets.store_conf();
  Units units = TargetSize(store) == 0 ? trace.Of(targets) : ColumnUnits(store.facts().target());
  if (std::ranges::count(units, Unit{}) == std::ssize(units)) return {};
  if (std::ssize(units) == width) return units;
  return Units(static_cast<size_t>(width), trace.Common(units, targets));
}

bool NeedDouble(const Units& units) {
  // Beyond this ratio, float32's steps are above about 1e-4 deviations.
  constexpr double kMostDeviations = 1024;
  return std::ranges::any_of(units, [](const Unit& unit) {
    return std::abs(unit.offset) > kMostDeviations * std::abs(unit.scale);
  });
}

}  // namespace lionet
