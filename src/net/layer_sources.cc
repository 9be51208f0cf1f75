// How a LayerCall reads its sources, from other workers and time steps, and the host's data.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "job/phases.h"
#include "net/layer_call.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

// A limit of 0 is none.
void Tighten(int64_t& limit, int64_t classes) {
  limit = limit == 0 ? classes : std::min(limit, classes);
}

[[noreturn]] void RefuseStepwise(const Wire& wire) {
  throw BadInput(
      "text is generated one byte at a time, which is not how the layer reads '{}'; only kOneHot "
      "and kEmbedding can read the text, without `shift`, and later layers by kUnrollOneToOne",
      wire.source->name());
}

}  // namespace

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

Tensor LayerCall::AlongWire(const Wire& wire, const Tensor& x) {
  if (!building_.plan.stepwise) return x.With(Rearrange(x.value, OutputOf(wire).steps, wire.map));
  if (wire.map.stride == 0) RefuseStepwise(wire);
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

Value LayerCall::AddFeed(Feed feed, const TensorType& type) {
  Net& net = building_.net;
  const int home = net.micro_batches[micro_batch_].worker;
  feed.micro_batch = micro_batch_;
  auto known = std::ranges::find_if(net.feeds, [&](const Feed& other) {
    return other.kind == feed.kind && other.input == feed.input &&
           other.micro_batch == micro_batch_ && other.columns == feed.columns;
  });
  if (known == net.feeds.end()) {
    feed.offset = net.feed_bytes[home];
    known = net.feeds.insert(known, feed);
    net.feed_bytes[home] += RoundUp(type.bytes(), kAlignment);
  }
  graph().scope.worker = home;
  const Value value = graph().AddInput(type, {NetBlock::kFeed, known->offset});
  graph().scope.worker = worker_;
  fed_.emplace(value.id(), *known);
  return value;
}

Value LayerCall::Records(const Shape& shape) {
  std::vector<NetInput>& inputs = building_.net.inputs;
  auto input = std::ranges::find(inputs, &conf_, &NetInput::layer);
  if (input == inputs.end()) input = inputs.insert(input, {&conf_, ElementCount(shape)});
  Shape batch = shape;
  batch.insert(batch.begin(), micro_batch_rows());
  return AddFeed({Feed::Kind::kRecords, static_cast<int>(input - inputs.begin())}, {batch});
}

Value LayerCall::RecordStatistic(const std::string& field, const Shape& shape) {
  if (!building_.plan.read_statistic) {
    return Constant(graph(), shape, std::vector<float>(ElementCount(shape), 1));
  }
  const auto found = building_.statistics.find(field);
  if (found == building_.statistics.end()) throw BadInput("its `store_conf` needs a `{}`", field);
  return Constant(graph(), shape, found->second);
}

Value LayerCall::FeedIndices(int input, const StepMap& columns, std::optional<int64_t> classes) {
  if (classes) Tighten(building_.net.inputs[input].index_limit, *classes);
  return AddFeed({.kind = Feed::Kind::kIndices, .input = input, .columns = columns},
                 {{columns.steps * micro_batch_rows()}, DType::kInt32});
}

Value LayerCall::Indices(int index, int64_t ahead, std::optional<int64_t> classes) {
  const Wire& wire = UseWire(index);
  const LayerOutput& source = OutputOf(wire);
  const Tensor x = Flatten(Whole(wire));
  const int64_t width = x.value.size(1);
  // Adding 1 for the way makes the zeros of a step that reads nothing -1.
  if (building_.wiring.Steps(*wire.source) > 1) {
    if (width == 1 && ahead == 0) return Reshape(AlongWire(wire, {x.value + 1}).value - 1, {-1});
    throw BadInput("it reads {}, but '{}' has {} a sample at each of its time steps",
                   ahead == 0 ? "one index a time step" : "a layer with `unroll_len: 1`",
                   wire.source->name(), Counted(width, "value"));
  }
  StepMap columns{wire.map.steps, wire.map.active, ahead, 1};
  if (const int64_t needed = ahead + columns.active.size(); needed > width) {
    throw BadInput(
        "its {} need {} a sample, but '{}' has {}; make the `unroll_len` of the net and of the "
        "input agree",
        Counted(columns.steps, "time step"), Counted(needed, "value"), wire.source->name(), width);
  }
  const bool from_host = source.fed && source.fed->kind == Feed::Kind::kRecords;
  if (building_.plan.stepwise) {
    if (!from_host || !columns.full()) RefuseStepwise(wire);
    columns = {.first = ahead};
  }
  if (from_host) return FeedIndices(source.fed->input, columns, classes);
  return Rearrange(Reshape(Transpose(x.value + 1, {1, 0}), {-1}), width, columns) - 1;
}

Value LayerCall::Targets(int index) {
  const Wire& wire = UseWire(index);
  std::vector<NetInput>& inputs = building_.net.inputs;
  const auto input = std::ranges::find(inputs, wire.source, &NetInput::layer);
  const int64_t size = wire.source->store_conf().target_column_size();
  if (input == inputs.end() || size == 0) return StopGradient(Flatten(Source(index)).value);
  input->target_size = size;
  const Feed feed{Feed::Kind::kTargets, static_cast<int>(input - inputs.begin())};
  return AlongWire(wire, {AddFeed(feed, {{micro_batch_rows(), size}})}).value;
}

bool LayerCall::HasLabels(int index) {
  const LayerProto& source = *UseWire(index).source;
  const std::vector<NetInput>& inputs = building_.net.inputs;
  if (IsTextInput(source) || std::ranges::count(inputs, &source, &NetInput::layer) == 0)
    return false;
  const StoreProto& store = source.store_conf();
  if (store.target_column_size() > 0 && !store.has_label_column()) return false;
  return store.backend() == "idx" ? store.has_label_path() : store.has_label();
}

Value LayerCall::Labels(int index, int64_t classes) {
  const Wire& wire = UseWire(index);
  const std::optional<Feed>& fed = OutputOf(wire).fed;
  const bool offered = fed && fed->kind == Feed::Kind::kIndices;
  if (!wire.map.full() || (offered && !fed->columns.full())) {
    throw BadInput(
        "some of its time steps get no label from '{}'; read the labels without `shift`, or give "
        "the layer `unroll_len: 1` for kUnrollFirstToLast",
        wire.source->name());
  }
  if (offered) {
    return FeedIndices(
        fed->input, {steps(), {0, steps()}, fed->columns.first + wire.map.first, wire.map.stride},
        classes);
  }
  std::vector<NetInput>& inputs = building_.net.inputs;
  const auto input = std::ranges::find(inputs, wire.source, &NetInput::layer);
  if (input == inputs.end() || IsTextInput(*wire.source)) {
    throw BadInput("its source '{}' has no labels; list the scores first, then {}",
                   wire.source->name(),
                   IsTextInput(*wire.source) ? "a kRNNLabel on the text" : "the input layer");
  }
  Tighten(input->classes, classes);
  return AddFeed({.kind = Feed::Kind::kLabels,
                  .input = static_cast<int>(input - inputs.begin()),
                  .columns = {.steps = steps()}},
                 {{steps() * micro_batch_rows()}, DType::kInt32});
}

}  // namespace lionet
