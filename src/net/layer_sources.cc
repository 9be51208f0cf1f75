// How a LayerCall reads its sources, from other workers and time steps.
#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "net/layer_call.h"

namespace lionet {

void LayerCall::RefuseToGenerate(const Wire& wire) {
  throw BadInput(
      "text is generated one token at a time, which is not how the layer reads '{}'; each layer "
      "must "
      "keep a sequence's tokens or, under `unroll_len`, read its sources by kUnrollOneToOne, and "
      "the text only as indices and without `shift`",
      wire.source->name());
}

const Wire& LayerCall::UseWire(int index) {
  if (index >= source_count()) {
    const bool passed_over = source_count() < conf_.srclayers_size();
    throw BadInput("it needs {} in `srclayers`, but has {}{}", Counted(index + 1, "source"),
                   source_count(), passed_over ? ", as kUnrollCustomized connects nothing" : "");
  }
  used_sources_.insert(index);
  return wires_[index];
}

LayerOutput& LayerCall::OutputOf(const Wire& wire) const {
  LayerOutput& output = building_.outputs.at(wire.source->name())[micro_batch_];
  if (output.handed_out.empty()) return output;
  const int rank = building_.wiring.Rank(conf_, wire);
  if (rank >= std::ssize(output.handed_out)) {
    throw BadInput("it is consumer {} of '{}', which has {}, one for each", rank + 1,
                   wire.source->name(), Counted(std::ssize(output.handed_out), "part"));
  }
  return output.handed_out[rank];
}

// NOLINTNEXTLINE(readability-make-member-function-const): it adds to the graph.
Tensor LayerCall::GatherFeatures(const LayerOutput& source, Range features) {
  const Tensor& like = source.parts[0].tensor;
  std::vector<Value> parts;
  for (const LayerOutput::Part& part : source.parts) {
    const Range overlap{std::max(features.first, part.features.first),
                        std::min(features.end, part.features.end)};
    if (overlap.size() <= 0) continue;
    graph().scope.worker = part.worker;  // Cut before it travels.
    parts.push_back(overlap == part.features
                        ? part.tensor.value
                        : Slice(part.tensor.value, like.feature_axis(),
                                overlap.first - part.features.first, overlap.size()));
  }
  graph().scope.worker = worker_;
  // Through one view, the gradients of this worker's uses are summed before they travel.
  return like.With(ScaleGradient(Concat(parts, like.feature_axis()), 1));
}

Tensor LayerCall::Whole(const Wire& wire) {
  LayerOutput& source = OutputOf(wire);
  if (source.parts.size() == 1 && source.parts[0].worker == worker_) return source.parts[0].tensor;
  if (!source.gathered.contains(worker_)) {
    source.gathered.emplace(worker_, GatherFeatures(source, {0, source.parts.back().features.end}));
  }
  return source.gathered.at(worker_);
}

Tensor LayerCall::AlongWire(const Wire& wire, Tensor x) {
  if (building_.wiring.Steps(conf_) > 1) x.is_sequence = false;  // Its time is the time steps.
  if (!generating() || x.is_sequence)
    return x.With(Rearrange(x.value, OutputOf(wire).steps, wire.map));
  if (wire.map.stride == 0) RefuseToGenerate(wire);
  const int64_t shift = wire.map.active.first;
  if (shift == 0) return x;
  // A queue of the source's last `shift` outputs.
  Shape shape = x.value.shape();
  shape[0] *= shift;
  const auto [waiting, location] = AddState(shape);
  const Value queue = Concat({waiting, x.value}, 0);
  graph().AddOutput(Slice(queue, 0, x.value.size(0), shape[0]), location);
  return x.With(Slice(queue, 0, 0, x.value.size(0)));
}

Tensor LayerCall::Source(int index) {
  const Wire& wire = UseWire(index);
  return AlongWire(wire, Whole(wire));
}

Tensor LayerCall::Offered(int index, const std::string& name) {
  const Wire& wire = UseWire(index);
  const std::map<std::string, Tensor>& offered = OutputOf(wire).offered;
  if (offered.contains(name)) return AlongWire(wire, offered.at(name));
  std::vector<std::string> names;
  names.reserve(offered.size());
  for (const auto& entry : offered) names.push_back(entry.first);
  throw BadInput("'{}' has no output '{}'; it has {}", wire.source->name(), name,
                 names.empty() ? "none by name" : Join(names));
}

FeatureRange LayerCall::FeatureShare(int64_t features, int64_t granule) {
  if (!split_) return {0, features};
  const int64_t granules = features / granule;
  const int64_t count = std::min<int64_t>(granules, building_.plan.workers);
  shares_.clear();
  for (int64_t i = 0; i < count; ++i) {
    const Range part = Part(granules, count, i);
    shares_.push_back({part.first * granule, part.end * granule});
  }
  return {shares_.at(worker_).first, shares_[worker_].size()};
}

Tensor LayerCall::SourceShare(int index) {
  if (!split_) return Source(index);
  FeatureShare(SourceFeatures(index), 1);
  const Wire& wire = UseWire(index);
  return AlongWire(wire, GatherFeatures(OutputOf(wire), shares_[worker_]));
}

int64_t LayerCall::SourceFeatures(int index) {
  return OutputOf(UseWire(index)).parts.back().features.end;
}

Value LayerCall::SourceParameter(int index, int position) {
  const Wire& wire = UseWire(index);
  const LayerOutput& source = OutputOf(wire);
  if (source.parts.size() > 1 || position >= std::ssize(source.parameters)) {
    throw BadInput("it needs parameter {} of '{}' whole, which that layer lacks or splits",
                   position + 1, wire.source->name());
  }
  return source.parameters[position];
}

}  // namespace lionet
