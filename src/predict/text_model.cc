#include "predict/text_model.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "data/text/next_token.h"
#include "data/values.h"
#include "driver/trained_job.h"
#include "job/phases.h"
#include "job/validate.h"
#include "lionet/reader.h"

namespace lionet {
namespace {

// The layer whose output is compared with the next token.
std::string ScoresLayer(const Job& job) {
  const LayerProto* loss = NextTokenLoss(job, kTrain);
  if (loss == nullptr) {
    throw BadInput(
        "{}: this is no character model or language model, whose one input is a kText, and whose "
        "kSoftmaxLoss takes its labels from that",
        job.Where(job.proto(), "neuralnet"));
  }
  return loss->srclayers(0);
}

ValueId ScoresOf(const TrainingPlan& plan) {
  const std::vector<LayerSummary>& layers = plan.AnyNet(kTrain).layers;
  return std::ranges::find(layers, ScoresLayer(plan.job()), &LayerSummary::name)->output;
}

Net ScoringNet(const TrainingPlan& plan) {
  Net net = plan.AnyNet(kTrain);
  net.graph.outputs.push_back({ScoresOf(plan), {}});
  return net;
}

}  // namespace

std::unique_ptr<TrainingPlan> BuildTextModel(const Job& job) {
  ValidatePhase(job, kTrain);
  ScoresLayer(job);
  return std::make_unique<TrainingPlan>(
      job, TrainingPlan::Options{.task = Task::kGenerate, .topology = {}, .batch = 1});
}

std::optional<Job> WithContext(const Job& job, int64_t tokens) {
  JobProto content = job.proto();
  for (LayerProto& layer : *content.mutable_neuralnet()->mutable_layer()) {
    if (IsTextInput(layer) && layer.store_conf().shape_size() == 1)
      layer.mutable_store_conf()->set_shape(0, static_cast<int32_t>(tokens));
  }
  const int64_t weights = BuildTextModel(job)->table().WeightCount();
  try {
    Job resized = JobFrom(std::move(content), job.source());
    if (BuildTextModel(resized)->table().WeightCount() != weights) return std::nullopt;
    return resized;
  } catch (const Error&) {
    return std::nullopt;  // Some layer takes no other length.
  }
}

TextModel::TextModel(const TrainingPlan& plan, Device& device, const ParameterReader& read)
    : plan_(plan),
      net_(plan.AnyNet(kTrain)),
      device_(device),
      weights_(device, plan.table(), ScoringNet(plan), read) {
  executable_ = Compile(
      device, net_, {.parameters = weights_.buffers(), .outputs = {{"scores", ScoresOf(plan)}}});
  run_ = executable_.Capture();
}

std::vector<float> TextModel::Read(std::span<const int32_t> tokens) {
  bool afresh = false;
  for (size_t i = 0; net_.context > 0 && i < tokens.size(); ++i) {
    if (std::ssize(remembered_) == net_.context) {
      // Positions are absolute, so a full context cannot slide: its later half is read afresh.
      remembered_.erase(remembered_.begin(), remembered_.end() - net_.context / 2);
      afresh = true;
    }
    remembered_.push_back(tokens[i]);
  }
  if (afresh) {
    device_.Zero(executable_.state());
    tokens = remembered_;
  }
  Prefill(tokens.first(tokens.size() - 1));
  Step(tokens.back());
  std::vector<float> scores = executable_.Read("scores");
  if (device_.backend().precision() == Precision::kFp16 && !AllFinite(scores)) {
    throw RunFailed(
        "the model's scores are NaN or infinite. In fp16 a number past 65504 is infinite; use "
        "--precision bf16 or fp32");
  }
  return scores;
}

void TextModel::Prefill(std::span<const int32_t> tokens) {
  // A net that is recurrent, or is unrolled in time, gains nothing from a longer run.
  const auto is_unrolled = [](const Feed& feed) { return feed.columns.has_value(); };
  if (tokens.size() < 2 || net_.context == 0 || std::ranges::any_of(net_.feeds, is_unrolled)) {
    for (const int32_t token : tokens) Step(token);
    return;
  }
  NetPlan plan{kTrain, 1, {{1, 0}}, 1, nullptr};
  plan.stepwise = true;
  plan.run_tokens = std::ssize(tokens);
  ParameterTable table = plan_.table();
  const Net net = BuildNet(plan_.job(), plan, table);
  const auto [entry, is_new] = prefills_.try_emplace(tokens.size());
  Executable& prefill = entry->second;
  if (is_new) prefill = Compile(device_, net, {.parameters = weights_.buffers()});
  Backend& backend = device_.backend();
  for (const Feed& feed : net.feeds) {
    if (feed.field != kIdsField) continue;
    backend.Upload(std::as_bytes(tokens), prefill.feed().View(feed.offset, tokens.size_bytes()));
  }
  // The two nets lay out their state alike.
  backend.Copy(executable_.state(), prefill.state());
  const Action run = prefill.Capture();
  run();
  backend.Copy(prefill.state(), executable_.state());
  backend.Finish();
}

void TextModel::Step(int32_t token) {
  for (const Feed& feed : net_.feeds) {
    if (feed.field != kIdsField || (feed.columns && feed.columns->first != 0)) continue;
    device_.backend().Upload(std::as_bytes(std::span(&token, 1)),
                             executable_.feed().View(feed.offset, sizeof token));
  }
  run_();
}

int32_t SampleIndex(std::span<const float> scores, double temperature, double uniform) {
  if (!AllFinite(scores)) {
    throw RunFailed("the model's scores are NaN or infinite");
  }
  const auto best = std::ranges::max_element(scores);
  if (temperature == 0) return static_cast<int32_t>(best - scores.begin());
  std::vector<double> sums;
  double sum = 0;
  for (const double score : scores) sums.push_back(sum += std::exp((score - *best) / temperature));
  return static_cast<int32_t>(std::upper_bound(sums.begin(), sums.end() - 1, uniform * sum) -
                              sums.begin());
}

void KeepLikeliest(std::span<const float> scores, double temperature, std::optional<int> top_k,
                   std::optional<double> top_p, std::vector<int32_t>& tokens) {
  const int64_t count = std::min<int64_t>(top_k.value_or(std::ssize(tokens)), std::ssize(tokens));
  const bool by_mass = top_p.value_or(1) < 1;
  if ((count == std::ssize(tokens) && !by_mass) || temperature == 0 || !AllFinite(scores)) return;
  std::ranges::partial_sort(tokens, tokens.begin() + count, {},
                            [&](int32_t token) { return std::pair(-scores[token], token); });
  tokens.resize(count);
  if (!by_mass) return;
  std::vector<double> sums;
  sums.reserve(tokens.size());
  double sum = 0;
  for (const int32_t token : tokens)
    sums.push_back(sum += std::exp((scores[token] - scores[tokens[0]]) / temperature));
  tokens.resize(std::ranges::lower_bound(sums, *top_p * sum) - sums.begin() + 1);
}

}  // namespace lionet
