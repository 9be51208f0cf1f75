#include "net/test_views.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "base/reflection.h"
#include "job/phases.h"

namespace lionet {
namespace {

// What the move uncovers is the reflection of the rest.
Value Moved(Value x, int axis, bool flips, int shift) {
  if (!flips && shift == 0) return x;
  const int64_t size = x.size(axis);
  std::vector<float> places(size);
  for (int64_t i = 0; i < size; ++i)
    places[i] = static_cast<float>(Reflected((flips ? size - 1 - i : i) + shift, size));
  return Gather(x, Constant(x.graph(), {size}, std::move(places)), axis);
}

// An answer that is an image is flipped back.
Value MovedBack(const Tensor& answer, View view) {
  if (answer.is_sequence) {
    throw BadInput(
        "it gives a sequence, which `test_flip` and `test_shift` cannot put back in order");
  }
  const Value x = answer.value;
  const int across = answer.channels_last ? -2 : -1;
  if (x.rank() < 3 || x.size(across) == 1) return x;
  if (view.shift != 0) {
    throw BadInput("it gives images, whose edges `test_shift` would lose; use only `test_flip`");
  }
  return Moved(x, across, view.flips, 0);
}

}  // namespace

bool HasTestViews(const AugmentProto& conf) { return conf.test_flip() || conf.test_shift() > 0; }

const AugmentProto& ViewSettings(const JobProto& job, const LayerProto& input) {
  const auto speaks = [](const LayerProto& layer) {
    return layer.augment_conf().has_test_flip() || layer.augment_conf().has_test_shift();
  };
  if (speaks(input)) return input.augment_conf();
  for (const LayerProto& other : job.neuralnet().layer()) {
    if (other.name() == input.name() && speaks(other)) return other.augment_conf();
  }
  return input.augment_conf();
}

Value Viewed(Value records, View view) {
  return Moved(Moved(records, -1, view.flips, view.shift), -2, false, view.shift);
}

TestViews::TestViews(NetUnderConstruction& building) : building_(building) {
  if (building.plan.trains() || building.plan.stepwise) return;
  bool flips = false;
  int shift = 0;
  for (const LayerProto* layer : building.wiring.layers()) {
    if (!IsStoreInput(*layer)) continue;
    const AugmentProto& conf = ViewSettings(building.job.proto(), *layer);
    flips |= conf.test_flip();
    shift = std::max(shift, conf.test_shift());
  }
  if (!flips && shift == 0) return;
  for (const int each : std::set{0, -shift, shift}) {
    views_.push_back({false, each});
    if (flips) views_.push_back({true, each});
  }
  outputs_.resize(views_.size());
  FindAnswers();
}

// The answers are what losses and metrics judge or, in a net with neither, its last layer. A
// plug-in that ends the net and reads an input second is taken for a loss.
void TestViews::FindAnswers() {
  const std::vector<const LayerProto*>& layers = building_.wiring.layers();
  std::set<std::string> read;
  std::set<std::string> inputs;
  for (const LayerProto* layer : layers) {
    read.insert(layer->srclayers().begin(), layer->srclayers().end());
    if (IsStoreInput(*layer)) inputs.insert(layer->name());
  }
  std::set<std::string> judges;
  for (const LayerProto* layer : layers) {
    const bool may_judge = TraitsOf(*layer).has_objective && !read.contains(layer->name()) &&
                           layer->srclayers_size() == 2 && inputs.contains(layer->srclayers(1));
    if (!ReadsLabels(*layer) && !may_judge && TraitsOf(*layer).role != Role::kOutput) continue;
    judges.insert(layer->name());
    if (layer->srclayers_size() > 0 && !judges.contains(layer->srclayers(0)))
      answers_.insert(layer->srclayers(0));
  }
  if (answers_.empty()) answers_.insert(building_.job.Layers(building_.plan.phase).back()->name());
  viewed_ = answers_;
  for (const LayerProto* layer : std::views::reverse(layers)) {
    if (viewed_.contains(layer->name()))
      viewed_.insert(layer->srclayers().begin(), layer->srclayers().end());
  }
}

void TestViews::Add(const LayerProto& conf, const std::function<void()>& build) {
  if (!viewed_.contains(conf.name())) return;
  for (size_t i = 0; i < views_.size(); ++i) {
    std::swap(building_.outputs, outputs_[i]);
    building_.view = views_[i];
    build();
    building_.net.layers.pop_back();
    building_.view.reset();
    std::swap(building_.outputs, outputs_[i]);
  }
  if (!answers_.contains(conf.name())) return;
  std::vector<LayerOutput>& means = building_.outputs.at(conf.name());
  for (size_t micro_batch = 0; micro_batch < means.size(); ++micro_batch) {
    std::vector<const LayerOutput*> outputs;
    outputs.reserve(outputs_.size());
    for (const Outputs& of_view : outputs_)
      outputs.push_back(&of_view.at(conf.name())[micro_batch]);
    Average(outputs, means[micro_batch]);
  }
  building_.net.layers.back().output = means[0].parts[0].tensor.value.id();
}

void TestViews::Average(const std::vector<const LayerOutput*>& outputs, LayerOutput& mean) const {
  for (size_t part = 0; part < mean.parts.size(); ++part) {
    building_.net.graph.scope.worker = mean.parts[part].worker;
    Value sum = MovedBack(outputs[0]->parts[part].tensor, views_[0]);
    for (size_t i = 1; i < views_.size(); ++i)
      sum = sum + MovedBack(outputs[i]->parts[part].tensor, views_[i]);
    mean.parts[part].tensor.value = sum / static_cast<float>(views_.size());
  }
  for (size_t part = 0; part < mean.handed_out.size(); ++part) {
    std::vector<const LayerOutput*> parts;
    parts.reserve(outputs.size());
    for (const LayerOutput* output : outputs) parts.push_back(&output->handed_out[part]);
    Average(parts, mean.handed_out[part]);
  }
}

}  // namespace lionet
