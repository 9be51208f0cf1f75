// How much each value of a LayerCall's loss counts: by the weights of samples and tokens, without
// the ignored labels, and under mixup by the shares of two records.
#include <algorithm>

#include "base/fail.h"
#include "job/losses.h"
#include "job/phases.h"
#include "lionet/reader.h"
#include "net/batch_feeds.h"
#include "net/layer_call.h"

namespace lionet {

Shape LayerCall::LabelShape(int index) {
  const Wire& wire = UseWire(index);
  const StoreProto& store = wire.source->store_conf();
  if (InputAt(wire) == nullptr || !HasMasks(store) || store.shape_size() < 2) return {};
  return {store.shape().end() - 2, store.shape().end()};
}

// An op needs a class for every row, so an ignored label becomes class 0, of weight 0.
Value LayerCall::CountedLabels(const NetInput& input, Value labels) {
  answers_input_ = IndexOf(input);
  if (!IgnoresLabels(input.layer->store_conf())) return labels;
  if (TraitsOf(conf_).role == Role::kOutput) return labels;
  labels_with_ignored_ = labels;
  return Cast(Max(labels, 0), DType::kInt32);
}

// The inputs are in step, so one that has weights speaks for the sample.
std::optional<int> LayerCall::WeightedInput() const {
  if (packed_input_) return packed_input_;
  const std::vector<NetInput>& inputs = building_.net.inputs;
  const auto has_weights = [](const NetInput& input) {
    return HasSampleWeights(input.layer->store_conf());
  };
  if (answers_input_ && has_weights(inputs[*answers_input_])) return answers_input_;
  const auto first = std::ranges::find_if(inputs, has_weights);
  return first == inputs.end() ? std::nullopt : std::optional(IndexOf(*first));
}

std::optional<Value> LayerCall::DataWeights(int64_t positions) {
  const std::optional<int> input = WeightedInput();
  if (!input) return std::nullopt;
  if (packed_input_) return Reshape(*PackedField(kWeightField), {-1});
  if (rows() != micro_batch_rows()) {
    throw BadInput(
        "the batch was cut or joined before it, so `weight_column` no longer fits its rows");
  }
  const Value weights = AddFeed({kWeightField, *input}, {{1, rows(), 1}});
  return Reshape(Broadcast(weights, {steps(), rows(), positions}), {-1});
}

std::optional<Value> LayerCall::LabelWeights() {
  const std::optional<Value> weights = DataWeights(std::max<int64_t>(length_, 1) * pixels_);
  if (!labels_with_ignored_) return weights;
  const Value counted = Greater(*labels_with_ignored_, kIgnoredLabel);
  return weights ? counted * *weights : counted;
}

Value LayerCall::ClassShares(int index, int64_t classes) {
  const Wire& wire = UseWire(index);
  const NetInput* input = InputAt(wire);
  if (input == nullptr || !HasLabels(index)) {
    throw BadInput("it weighs classes, so its labels must come straight from an input, unlike '{}'",
                   wire.source->name());
  }
  Labels(index, classes);  // The data is then checked to have no other class.
  return AddFeed({kClassSharesFeed, IndexOf(*input), StepMap{classes}}, {{classes}});
}

Value LayerCall::Weighted(Value values) {
  has_weighted_ = true;
  const int64_t samples = steps() * rows();
  const int64_t tokens = std::max<int64_t>(length_, 1);
  // A loss on masks may also give one value for a whole image.
  const bool by_label = values.type().elements() % (samples * tokens * pixels_) == 0;
  if (std::optional<Value> weights = by_label ? LabelWeights() : DataWeights(1)) {
    const bool ignores = by_label && labels_with_ignored_;
    if (ignores) weights = *weights * AddFeed({kLabelScaleFeed, *answers_input_}, {{1}});
    // The labels' scale includes that of their own input's weights.
    if (const auto input = WeightedInput(); input && !(ignores && input == answers_input_))
      weights = *weights * AddFeed({kWeightScaleFeed, *input}, {{1}});
    values = Reshape(values, {weights->size(0), -1}) * Reshape(*weights, {-1, 1});
  }
  if (by_label && pixels_ > 1)
    values = Sum(Reshape(values, {samples, pixels_, -1}), 1) / static_cast<float>(pixels_);
  return mixed_input_ ? values * MixShare() : values;
}

Value LayerCall::MixShare() {
  const Value own = AddFeed({kMixShareFeed, *mixed_input_}, {{1}});
  return of_partner_ ? 1 - own : own;
}

// CutMix pastes masks as it pastes images, and they then need no second call.
std::optional<int> LayerCall::MixedInput() const {
  if (!building_.plan.trains() || TraitsOf(conf_).role == Role::kOutput) return std::nullopt;
  for (const Wire& wire : wires_) {
    const NetInput* input = InputAt(wire);
    if (input == nullptr || !MixesRecords(*input->layer)) continue;
    const bool pastes = HasMasks(input->layer->store_conf());
    if (!pastes || input->layer->augment_conf().mixup() > 0) return IndexOf(*input);
  }
  return std::nullopt;
}

// Any loss, a plug-in's too, thus becomes share * its own + (1 - share) * the partner's.
void LayerCall::JudgeByPartners(const Layer& layer) {
  if (!mixed_input_) return;
  if (!has_weighted_) {
    if (answers_input_ != mixed_input_) return;
    throw BadInput("it reads labels for its output, but `mixup` and `cutmix` give each sample two");
  }
  const Values parameters = parameters_;
  const int64_t parameter_count = parameter_count_;
  of_partner_ = true;
  next_parameter_ = 0;
  draws_ = 0;
  layer.build(*this);
  parameters_ = parameters;
  parameter_count_ = parameter_count;
}

}  // namespace lionet
