#include "net/layer_call.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "job/limits.h"
#include "lionet/random.h"
#include "net/layout.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

// An image without a channel axis, like a bare number a sample, is one feature.
int64_t FeatureCount(const Tensor& x) {
  const bool single = x.value.rank() == 1 || (x.value.rank() == 3 && x.feature_axis() == 1);
  return single ? 1 : x.value.size(x.feature_axis());
}

}  // namespace

LayerCall::LayerCall(NetUnderConstruction& building, const LayerProto& conf, int micro_batch,
                     int worker, bool split)
    : building_(building),
      conf_(conf),
      micro_batch_(micro_batch),
      worker_(worker),
      split_(split),
      wires_(building.wiring.Wires(conf)),
      rows_(micro_batch_rows()),
      context_(building.wiring.Steps(conf)) {
  if (wires_.empty()) return;
  const LayerOutput& first = OutputOf(wires_[0]);
  rows_ = first.parts[0].tensor.value.size(0) / first.steps;
  if (first.context > 0 && context_ == 1) {
    length_ = first.parts[0].tensor.value.size(1);
    context_ = first.context;
    packed_input_ = first.packed_input;
  }
}

void LayerCall::Run(const Layer& layer, LayerOutput& output) {
  const bool trains = building_.plan.trains();
  training_ = trains && layer.contrastive == (job().train_one_batch().alg() == kCD);
  if (trains && layer.contrastive && !training_) {
    throw BadInput("it trains by contrastive divergence; set `train_one_batch {{ alg: kCD }}`");
  }
  graph().scope = {conf_.name(), worker_};
  mixed_input_ = MixedInput();
  Tensor result = layer.build(*this);
  JudgeByPartners(layer);
  CheckAllUsed();
  PredictByDefault();
  if (const auto fed = fed_.find(result.value.id()); fed != fed_.end()) output.fed = fed->second;
  result.value = Cast(result.value, DType::kFloat32);
  if (generating() && length_ > 0 && (!result.is_sequence || result.value.size(1) != length_)) {
    RefuseToGenerate(wires_[0]);
  }
  const bool is_part = generating() || building_.plan.run_tokens;  // Of the job's sequences.
  const auto context_of = [&](const Tensor& x) {
    return !x.is_sequence ? 0 : is_part ? context_ : x.value.size(1);
  };

  output.steps = steps();
  output.context = context_of(result);
  output.packed_input = packed_input_;
  output.parameters = parameters_;
  output.offered = offered_;
  output.parts.push_back(
      {result, worker_, shares_.size() <= 1 ? Range{0, FeatureCount(result)} : shares_[worker_]});
  for (const Tensor& part : handed_out_) {
    LayerOutput& handed = output.handed_out.emplace_back();
    handed.steps = steps();
    handed.context = context_of(part);
    handed.packed_input = packed_input_;
    handed.parts = {{part, worker_, {0, FeatureCount(part)}}};
  }
}

void LayerCall::CheckAllUsed() const {
  if (const auto used = static_cast<int>(used_sources_.size()); used < source_count()) {
    throw BadInput("it takes {}, but {} {}", Counted(used, "source"),
                   source_count() > conf_.srclayers_size()
                       ? "kUnrollOneToAll, with one for each time step, gives it"
                       : "`srclayers` lists",
                   source_count());
  }
  if (next_parameter_ < conf_.param_size()) {
    throw BadInput("it has {}, but the job lists {}", Counted(next_parameter_, "parameter"),
                   Counted(conf_.param_size(), "`param` block"));
  }
}

std::pair<Value, Location> LayerCall::AddState(const Shape& shape) {
  const Location location{NetBlock::kState, building_.net.state_bytes};
  const Value state = graph().AddInput({shape}, location);
  building_.net.state_bytes += RoundUp(state.type().bytes(), kAlignment);
  return {state, location};
}

Value LayerCall::Carry(const Shape& shape, const std::function<Value(Value)>& update) {
  const auto [before, location] = AddState(shape);
  const Value after = update(before);
  graph().AddOutput(after, location);
  return after;
}

Value LayerCall::Unroll(const Values& sequences, Values state, const Cell& cell) {
  const int64_t count = std::max(steps(), length_);
  if (count > kMaxCellSteps) {
    throw BadInput("its {} of {} is past the limit of {} for a recurrent layer",
                   length_ > 0 ? "sequences' length" : "`unroll_len`", count, kMaxCellSteps);
  }
  std::vector<Location> kept;
  for (size_t i = 0; generating() && i < state.size(); ++i) {
    std::tie(state[i], kept.emplace_back()) = AddState(state[i].shape());
  }
  std::vector<Values> inputs(count);
  for (const Value& sequence : sequences) {
    const Values parts = Split(sequence, 0, count);
    for (size_t step = 0; step < inputs.size(); ++step) inputs[step].push_back(parts[step]);
  }
  Values outputs;
  for (const Values& input : inputs) {
    const Values next = cell(input, state);
    if (next.empty() || !std::ranges::equal(next, state, {}, &Value::type, &Value::type)) {
      throw BadInput("its cell must return a state in the shapes of the one that it is given");
    }
    state = next;
    outputs.push_back(state[0]);
  }
  for (size_t i = 0; i < kept.size(); ++i) graph().AddOutput(state[i], kept[i]);
  return Concat(outputs, 0);
}

Value LayerCall::Positions(int64_t limit) {
  const int64_t count = std::max(steps(), length_);
  const Value places = Count(graph(), {count});
  if (!generating()) return places;
  int64_t& context = building_.net.context;
  context = context == 0 ? limit : std::min(context, limit);
  const auto advance = static_cast<float>(count);
  return places + (Carry({1}, [&](Value read) { return read + advance; }) - advance);
}

ParameterUse LayerCall::NextUse(const ParameterSpec& spec, bool is_statistic) {
  if (!spec.is_named) return {conf_, next_parameter_++, spec, shares_, is_statistic};
  next_parameter_ = conf_.param_size();  // The layer checks the blocks' names itself.
  return {conf_, 0, spec, shares_, is_statistic};
}

Value LayerCall::Parameter(const ParameterSpec& spec) {
  const ParameterUse use = NextUse(spec, false);
  lionet::Parameter& parameter = building_.parameters.Resolve(use);
  if (training()) parameter.rule = lionet::Parameter::Rule::kUpdater;
  parameter_count_ += ElementCount(spec.shape);
  return parameters_.emplace_back(building_.parameters.Read(parameter, use));
}

Value LayerCall::RunningAverage(const ParameterSpec& spec, std::optional<Value> sample,
                                float momentum) {
  const ParameterUse use = NextUse(spec, true);
  lionet::Parameter& parameter = building_.parameters.Resolve(use);
  const bool moves = !building_.parameters.IsFrozen(parameter);
  if (moves) parameter.rule = lionet::Parameter::Rule::kAverage;
  if (moves && training() && sample) {
    parameter.momentum = momentum;
    const float weight = static_cast<float>(rows()) / batch();
    building_.parameters.AddSample(parameter, *sample * weight);
  }
  return StopGradient(building_.parameters.Read(parameter, use));
}

Noise LayerCall::DrawNoise() {
  return {graph().AddInput({{3}, DType::kInt32}, {NetBlock::kFeed, CounterOffset(micro_batch_)}),
          RandomStream(draws_++).Fork(conf_.name()).key()};
}

Value LayerCall::Uniform(const Tensor& like) {
  const Noise noise = DrawNoise();
  Draw draw;
  draw.stream = noise.stream;
  // Strides of the job's N,C,H,W order, listed in the order of the tensor's own axes.
  const Shape shape = JobShape(like);
  Shape strides(shape.size());
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    strides[axis] = axis + 1 == shape.size() ? 1 : strides[axis + 1] * shape[axis + 1];
  }
  if (!shares_.empty() && shape.size() > 1) {
    if (like.is_sequence) strides[1] = shares_.back().end;
    draw.element_offset =
        static_cast<uint32_t>(shares_[worker_].first * (like.is_sequence ? 1 : strides[1]));
  }
  if (like.channels_last) std::rotate(strides.begin() + 1, strides.begin() + 2, strides.end());
  draw.element_strides = strides;
  Shape drawn = like.value.shape();
  if (steps() > 1 && drawn[0] == steps() * rows()) {
    // A sample's time steps follow each other, each with all workers' features.
    const int64_t elements = ElementCount({shape.begin() + 1, shape.end()});
    const bool shared = !shares_.empty() && shape.size() > 1;
    drawn[0] = rows();
    drawn.insert(drawn.begin(), steps());
    draw.element_strides.insert(draw.element_strides.begin(),
                                shared ? elements / shape[1] * shares_.back().end : elements);
    draw.sample_axis = 1;
  }
  return Reshape(RandomUniform(noise.counter, drawn, std::move(draw)), like.value.shape());
}

void LayerCall::AddObjective(Value per_sample) {
  const float weight = 1.0F / (batch() * std::max<int64_t>(length_, 1));
  if (training_) building_.net.objective.push_back({Weighted(per_sample).id(), weight});
}

}  // namespace lionet
