// How a LayerCall reports: running sums for its metrics, and its predictions.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "job/phases.h"
#include "lionet/reader.h"
#include "net/layer_call.h"
#include "net/layout.h"
#include "net/predictions.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

// The index of the first item that `matches`, after adding `item` if there is none.
template <typename T, typename Matches>
int FindOrAdd(std::vector<T>& items, const T& item, Matches matches) {
  auto found = std::ranges::find_if(items, matches);
  if (found == items.end()) found = items.insert(found, item);
  return static_cast<int>(found - items.begin());
}

}  // namespace

// Weights of samples and classes shape the loss alone. Other metrics only leave out what is
// ignored.
std::optional<Value> LayerCall::CountedRows(int64_t count) {
  const std::optional<Value> weights = LabelWeights();
  if (!weights || count % weights->type().elements() != 0) return std::nullopt;
  const int64_t labels = weights->type().elements();
  return Reshape(Broadcast(Greater(Reshape(*weights, {labels, 1}), 0), {labels, count / labels}),
                 {count});
}

// One running sum an element: adding them up is left to the host, when it reports.
Range LayerCall::AddRunningSums(Value addend) {
  Net& net = building_.net;
  const Range floats{net.metric_floats, net.metric_floats + addend.type().elements()};
  if (building_.plan.phase != kTrain) {
    const Value real = AddFeed({Feed::kRealRows}, {{micro_batch_rows(), 1}});
    // Rows that were cut from the batch, or joined, cannot be told from its padding one by one.
    addend = rows() == micro_batch_rows()
                 ? Select(real, Reshape(addend, {steps(), rows(), -1}), 0)
                 : addend * (Sum(Reshape(real, {-1}), 0) / static_cast<float>(micro_batch_rows()));
  }
  const Location location{NetBlock::kMetrics, floats.first * uint64_t{sizeof(float)}};
  graph().AddOutput(graph().AddInput(addend.type(), location) + addend, location);
  net.metric_floats = RoundUp(floats.end, kGrain);
  return floats;
}

void LayerCall::AddMetric(const std::string& name, Value per_sample) {
  if (generating() || building_.view) return;
  Net& net = building_.net;
  const bool is_loss = name == "loss";
  const std::string& owner = building_.metric_owners.try_emplace(name, conf_.name()).first->second;
  const std::string key = is_loss || owner == conf_.name() ? name : name + "/" + conf_.name();
  if (per_sample.type().elements() % rows() != 0) {
    throw BadInput("its metric '{}' lacks a value for each sample", name);
  }
  Value values = Reshape(is_loss ? Weighted(per_sample) : per_sample, {-1});
  const int64_t count = values.size(0);
  // A share of 1 is exactly 1 only if its weights are summed just as its values are.
  std::optional<Value> weights = is_loss ? std::nullopt : CountedRows(count);
  if (!is_loss && (mixed_input_ || rows() != micro_batch_rows())) {
    weights = weights.value_or(Fill(graph(), {count}, 1));
    if (mixed_input_) weights = *weights * MixShare();
  }
  has_weighted_ = true;
  if (weights) values = Select(*weights, values * *weights, 0);

  Metric metric;
  metric.name = FindOrAdd(net.metric_names, key, [&](const auto& known) { return known == key; });
  metric.term = FindOrAdd(
      net.metric_terms, {metric.name, &conf_, weights.has_value()},
      [&](const MetricTerm& term) { return term.name == metric.name && term.layer == &conf_; });
  metric.micro_batch = micro_batch_;
  metric.positions = static_cast<double>(count) / micro_batch_rows();
  metric.floats = AddRunningSums(values);
  if (weights) metric.weights = AddRunningSums(*weights);
  net.metrics.push_back(metric);
}

bool LayerCall::IsScored() const {
  const NetPlan& plan = building_.plan;
  return plan.phase != kTrain && !plan.stepwise && !plan.inference && !building_.view && !split_ &&
         rows() == micro_batch_rows();
}

void LayerCall::AddPrediction(const LossPrediction& prediction) {
  if (!std::exchange(has_predicted_, true)) Predict(prediction, false);
}

void LayerCall::Predict(const LossPrediction& prediction, bool is_guess) {
  if (!IsScored()) return;
  Net& net = building_.net;
  const int64_t count = prediction.scores.size(0);
  if (count % (steps() * rows()) != 0) throw BadInput("its prediction lacks rows for each sample");
  Predicted predicted{&conf_, wires_.empty() ? &conf_ : wires_.back().source};
  predicted.positions = count / rows();
  predicted.steps = steps();
  predicted.of_pixels = predicted.positions > steps() * std::max<int64_t>(length_, 1);
  predicted.is_guess = is_guess;
  std::map<Column, Value> columns = PredictionColumns(prediction, predicted);
  columns.emplace(Column::kCounted, CountedRows(count).value_or(Fill(graph(), {count}, 1)));

  // Two losses of the same scores and answers make one prediction.
  const int index = FindOrAdd(net.predicted, predicted, [&](const Predicted& known) {
    return std::ranges::equal(known.layer->srclayers(), conf_.srclayers());
  });
  if (net.predicted[index].layer != &conf_) return;
  const int64_t first = net.output_floats;
  for (const auto& [column, floats] : ColumnLayout(predicted, rows())) {
    graph().AddOutput(Reshape(columns.at(column), {-1}),
                      {NetBlock::kRows, (first + floats.first) * uint64_t{sizeof(float)}});
    net.output_floats = RoundUp(first + floats.end, kGrain);
  }
  net.prediction_rows.push_back({index, micro_batch_, worker_, {first, net.output_floats}});
}

// A loss whose traits give no meaning, such as a plug-in's, is judged by what it has read: labels
// of as many classes as it has scores, or as many targets.
Meaning LayerCall::MeaningOfScores(int64_t width) const {
  const LayerTraits traits = TraitsOf(conf_);
  if (traits.meaning != Meaning::kFeatures) return traits.meaning;
  if (has_read_targets_) return Meaning::kTargets;
  for (const auto& [value, feed] : fed_) {
    if (feed.field == kLabelField && building_.net.inputs[feed.input].classes == width) {
      const bool is_softmax = TraitsOf(*wires_[0].source).meaning == Meaning::kClassProbabilities;
      return is_softmax ? Meaning::kClassProbabilities : Meaning::kClassScores;
    }
  }
  return Meaning::kFeatures;
}

void LayerCall::PredictByDefault() {
  if (has_predicted_ || !IsScored() || source_count() != 2) return;
  const LayerTraits traits = TraitsOf(conf_);
  const auto measure = building_.metric_owners.find("accuracy");
  const bool is_main_measure =
      measure != building_.metric_owners.end() && measure->second == conf_.name();
  if (traits.role != Role::kLoss && !traits.has_objective && !is_main_measure) return;
  // The next token has its perplexity, and a mean over a vocabulary would tell nothing.
  const LayerProto& source = *wires_[1].source;
  if (IsTextInput(source) || TraitsOf(source).role == Role::kLabels) return;
  // A row for each pixel, of a tensor in the job's order, N,C,H,W.
  const auto by_pixel = [](const Tensor& x) {
    const Value image = AsImage(x).value;
    return Reshape(image, {-1, image.size(-1)});
  };
  const Tensor x = Source(0);
  Value scores = LabelShape(1).empty() || x.value.rank() < 3 ? Rows(x) : by_pixel(x);
  const int64_t width = scores.size(1);
  const Meaning meaning = MeaningOfScores(width);
  if (meaning == Meaning::kFeatures) return;
  if (meaning != Meaning::kTargets && HasLabels(1)) {
    const Value labels = Labels(1, std::max<int64_t>(width, 2));
    if (labels.type().elements() == scores.size(0)) Predict({meaning, scores, labels}, false);
    return;
  }
  if (meaning != Meaning::kTargets && meaning != Meaning::kYesScores) return;
  Value targets = Targets(1);
  const bool is_index = meaning == Meaning::kYesScores && targets.size(1) == 1;
  if (targets.size(0) != scores.size(0) || (targets.size(1) != width && !is_index)) return;
  const Shape shape = JobShape(x);
  if (meaning == Meaning::kYesScores && !is_index && shape.size() == 4 && shape[1] < width) {
    scores = by_pixel(x);
    targets = by_pixel({Reshape(targets, shape)});
  }
  Predict({meaning, scores, targets}, traits.meaning == Meaning::kFeatures);
}

}  // namespace lionet
