#include "net/layer_call.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "lionet/random.h"
#include "net/layout.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

// An image without a channel axis, like a bare number a sample, is one feature.
int64_t FeatureCount(const Tensor& x) {
  const bool single = x.value.rank() == 1 || (x.value.rank() == 3 && !x.channels_last);
  return single ? 1 : x.value.size(x.feature_axis());
}

}  // namespace

LayerCall::LayerCall(NetUnderConstruction& building, const LayerProto& conf, int piece, int worker,
                     bool split)
    : building_(building), conf_(conf), piece_(piece), worker_(worker), split_(split) {}

LayerOutput::Part LayerCall::Run(const Layer& layer) {
  graph().scope = {conf_.name(), worker_};
  const Tensor output = layer.build(*this);
  if (std::ssize(used_sources_) < conf_.srclayers_size()) {
    throw BadInput("it takes {}, but `srclayers` lists {}",
                   Counted(static_cast<int>(used_sources_.size()), "source"),
                   conf_.srclayers_size());
  }
  if (next_parameter_ < conf_.param_size()) {
    throw BadInput("it has {}, but the job lists {}", Counted(next_parameter_, "parameter"),
                   Counted(conf_.param_size(), "`param` block"));
  }
  return {output, worker_, shares_.empty() ? Range{0, FeatureCount(output)} : shares_[worker_]};
}

const std::string& LayerCall::UseSource(int index) {
  if (index >= conf_.srclayers_size()) {
    throw BadInput("it needs {} in `srclayers`, but has {}", Counted(index + 1, "source"),
                   conf_.srclayers_size());
  }
  used_sources_.insert(index);
  return conf_.srclayers(index);
}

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

Tensor LayerCall::Source(int index) {
  LayerOutput& source = OutputOf(index);
  if (source.parts.size() == 1 && source.parts[0].worker == worker_) return source.parts[0].tensor;
  if (!source.gathered.contains(worker_)) {
    source.gathered.emplace(worker_, GatherFeatures(source, {0, SourceFeatures(index)}));
  }
  return source.gathered.at(worker_);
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
  return GatherFeatures(OutputOf(index), shares_[worker_]);
}

int64_t LayerCall::SourceFeatures(int index) { return OutputOf(index).parts.back().features.end; }

Value LayerCall::AddFeed(Feed::Kind kind, int input, const TensorType& type) {
  Net& net = building_.net;
  const int home = net.pieces[piece_].worker;
  auto feed = std::ranges::find_if(net.feeds, [&](const Feed& other) {
    return other.kind == kind && other.input == input && other.piece == piece_;
  });
  if (feed == net.feeds.end()) {
    feed = net.feeds.insert(feed, {kind, input, piece_, net.feed_bytes[home]});
    net.feed_bytes[home] += RoundUp(type.bytes(), kAlignment);
  }
  graph().scope.worker = home;
  const Value value = graph().AddInput(type, {NetBlock::kFeed, feed->offset});
  graph().scope.worker = worker_;
  return value;
}

Value LayerCall::Records(const Shape& shape) {
  std::vector<NetInput>& inputs = building_.net.inputs;
  auto input = std::ranges::find(inputs, &conf_, &NetInput::layer);
  if (input == inputs.end()) input = inputs.insert(input, {&conf_, ElementCount(shape)});
  Shape batch = shape;
  batch.insert(batch.begin(), rows());
  return AddFeed(Feed::Kind::kRecords, static_cast<int>(input - inputs.begin()), {batch});
}

Value LayerCall::RecordStatistic(const std::string& field, const Shape& shape) {
  const StatisticReader& read = building_.plan.read_statistic;
  return Constant(graph(), shape,
                  read ? read(conf_, field) : std::vector<float>(ElementCount(shape), 1));
}

NetInput* LayerCall::InputOf(int source) {
  const std::string& name = UseSource(source);
  for (NetInput& input : building_.net.inputs) {
    if (input.layer->name() == name) return &input;
  }
  return nullptr;
}

bool LayerCall::HasLabels(int index) {
  const NetInput* input = InputOf(index);
  if (input == nullptr) return false;
  const StoreProto& store = input->layer->store_conf();
  return store.backend() == "idx" ? store.has_label_path() : store.has_label();
}

Value LayerCall::Labels(int index, int64_t classes) {
  NetInput* input = InputOf(index);
  if (input == nullptr) {
    throw BadInput("its source '{}' has no labels; list the scores first, then the input layer",
                   conf_.srclayers(index));
  }
  input->classes = input->classes == 0 ? classes : std::min(input->classes, classes);
  return AddFeed(Feed::Kind::kLabels, static_cast<int>(input - building_.net.inputs.data()),
                 {{rows()}, DType::kInt32});
}

Value LayerCall::Parameter(const ParameterSpec& spec) {
  const ParameterUse use{conf_, next_parameter_++, spec, shares_};
  lionet::Parameter& parameter = building_.parameters.Resolve(use);
  if (training()) parameter.rule = lionet::Parameter::Rule::kUpdater;
  parameter_count_ += ElementCount(spec.shape);
  return building_.parameters.Read(parameter, use);
}

Value LayerCall::RunningAverage(const ParameterSpec& spec, std::optional<Value> sample,
                                float momentum) {
  const ParameterUse use{conf_, next_parameter_++, spec, shares_};
  lionet::Parameter& parameter = building_.parameters.Resolve(use);
  parameter.rule = lionet::Parameter::Rule::kAverage;
  if (training() && sample) {
    parameter.momentum = momentum;
    const float weight = static_cast<float>(rows()) / building_.plan.batch;
    building_.parameters.AddSample(parameter, *sample * weight);
  }
  return StopGradient(building_.parameters.Read(parameter, use));
}

Value LayerCall::Uniform(const Tensor& like) {
  Draw draw;
  draw.stream = RandomStream(draws_++).Fork(conf_.name()).key();
  // Strides of the job's N,C,H,W order, listed in the order of the tensor's own axes.
  const Shape shape = JobShape(like);
  Shape strides(shape.size());
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    strides[axis] = axis + 1 == shape.size() ? 1 : strides[axis + 1] * shape[axis + 1];
  }
  if (!shares_.empty() && shape.size() > 1) {
    draw.element_offset = static_cast<uint32_t>(shares_[worker_].first * strides[1]);
  }
  if (like.channels_last) std::rotate(strides.begin() + 1, strides.begin() + 2, strides.end());
  draw.element_strides = strides;
  const Value counter =
      graph().AddInput({{3}, DType::kInt32}, {NetBlock::kFeed, CounterOffset(piece_)});
  return RandomUniform(counter, like.value.shape(), std::move(draw));
}

void LayerCall::AddObjective(Value per_sample) {
  building_.net.objective.push_back({per_sample.id(), 1.0F / building_.plan.batch});
}

void LayerCall::WriteRows(Value rows, std::optional<Value> labels) {
  if (rows.rank() != 2 || rows.size(0) != this->rows()) {
    throw BadInput("it can write only one row a sample, and not {}", ToString(rows.shape()));
  }
  // Adding 0 makes floats of the labels.
  const Value table = labels ? Concat({Reshape(*labels, {-1, 1}) + 0, rows}, 1) : rows;
  Net& net = building_.net;
  const Range floats{net.output_floats, net.output_floats + table.type().elements()};
  graph().AddOutput(StopGradient(table), {NetBlock::kRows, floats.first * sizeof(float)});
  net.output_rows.push_back({&conf_, piece_, table.size(1), labels.has_value(), floats});
  net.output_floats = RoundUp(floats.end, kAlignment / sizeof(float));
}

void LayerCall::AddMetric(const std::string& name, Value per_sample) {
  Net& net = building_.net;
  const std::string& owner = building_.metric_owners.try_emplace(name, conf_.name()).first->second;
  const std::string key =
      name == "loss" || owner == conf_.name() ? name : name + "/" + conf_.name();
  auto known = std::ranges::find(net.metric_names, key);
  if (known == net.metric_names.end()) known = net.metric_names.insert(known, key);

  // One running sum an element: adding them up is left to the host, when it reports.
  const int64_t count = per_sample.type().elements();
  if (count % rows() != 0) throw BadInput("its metric '{}' lacks a value for each sample", name);
  Value addend = Reshape(per_sample, {count});
  if (!training()) {
    addend = Select(AddFeed(Feed::Kind::kWeights, 0, {{rows()}}), Reshape(addend, {-1, rows()}), 0);
  }
  const Location location{NetBlock::kMetrics, net.metric_floats * sizeof(float)};
  graph().AddOutput(graph().AddInput(addend.type(), location) + addend, location);
  net.metrics.push_back({static_cast<int>(known - net.metric_names.begin()),
                         {net.metric_floats, net.metric_floats + count},
                         count / rows()});
  net.metric_floats += RoundUp(count, kAlignment / sizeof(float));
}

}  // namespace lionet
