#include "net/update_graph.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "job/excerpt.h"
#include "job/phases.h"
#include "net/lookup.h"
#include "net/loss_scale.h"
#include "net/parameter_places.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

bool MatchesAny(const google::protobuf::RepeatedPtrField<std::string>& patterns,
                const Parameter& parameter) {
  return std::ranges::any_of(
      patterns, [&](const std::string& pattern) { return NameMatches(pattern, parameter.name); });
}

const UpdaterProto& UpdaterConf(const Job& job) {
  if (!job.proto().updater().has_learning_rate()) {
    throw BadInput(
        "{}: training needs an updater with a learning rate, such as "
        "updater {{ type: kSGD learning_rate {{ type: kFixed base_lr: 0.01 }} }}",
        job.Where(job.proto(), "updater"));
  }
  return job.proto().updater();
}

}  // namespace

UpdateRule::UpdateRule(const Job& job, bool scales_loss)
    : job_(job),
      conf_(UpdaterConf(job)),
      updater_(Lookup<Updater>(job, conf_, "updater")),
      schedule_(Lookup<Schedule>(job, conf_.learning_rate(), "learning rate")),
      rate_conf_(conf_.learning_rate()),
      first_step_(job.proto().facts().updater_start()),
      scales_loss_(scales_loss) {
  if (!rate_conf_.cosine_conf().has_change_freq()) {
    rate_conf_.mutable_cosine_conf()->set_change_freq(job.proto().train_steps());
  }
  flat_needs_ = DryRun(false);
  if (asks_for_matrices_) matrix_needs_ = DryRun(true);
  constexpr size_t kMostNumbers = StepNumbers().size() - 2;
  if (each_step_.size() > kMostNumbers) {
    throw BadInput("{}: the updater calls `each_step` {} times, and the limit is {}",
                   job.Where(conf_), each_step_.size(), kMostNumbers);
  }
  if (conf_.has_moving_average()) state_names_.emplace_back("average");
}

// It shows which states and numbers the updater needs under the job's settings.
UpdateRule::Needs UpdateRule::DryRun(bool of_matrix) {
  Needs needs{{}, each_step_.size()};
  Graph graph;
  Value any = Fill(graph, {1}, 0);
  Update update{any, any, any, [&](const std::string& name) -> Value& {
                  const auto index = std::ranges::find(state_names_, name) - state_names_.begin();
                  if (index == std::ssize(state_names_)) state_names_.push_back(name);
                  needs.slots.push_back(1 + static_cast<int>(index));
                  return any;
                }};
  update.each_step = [&](std::function<double(int64_t)> number) {
    each_step_.push_back(std::move(number));
    return any;
  };
  update.matrix = [&] {
    asks_for_matrices_ = true;
    return of_matrix ? std::optional(Shape{1, 1}) : std::nullopt;
  };
  updater_(conf_, update);
  return needs;
}

void UpdateRule::Check(const ParameterTable& table) const {
  if (!asks_for_matrices_) return;
  std::vector<std::string> matrices;
  for (const Parameter& parameter : table.parameters()) {
    if (MatrixShape(parameter)) matrices.push_back(parameter.name);
    if (!TakesWhole(parameter) || parameter.shards.size() == 1) continue;
    throw BadInput(
        "{}: the updater needs all of '{}' on one worker, but its layer is split by feature; set "
        "`partition_dim: 0`, or leave it to AdamW with `muon_conf {{ exclude: \"{}\" }}`",
        job_.Where(conf_), parameter.name, parameter.name);
  }
  const MuonProto& muon = conf_.muon_conf();
  for (const auto& [field, patterns] :
       {std::pair("include", &muon.include()), std::pair("exclude", &muon.exclude())}) {
    for (int i = 0; i < patterns->size(); ++i) {
      const std::string& pattern = patterns->Get(i);
      const auto matches = [&](const std::string& name) { return NameMatches(pattern, name); };
      if (std::ranges::any_of(matrices, matches)) continue;
      throw BadInput("{}: `{}` names '{}', and the net has no such matrix.{}",
                     job_.Where(muon, field, i), field, Excerpt(pattern),
                     Suggestion(pattern, matrices));
    }
  }
}

bool UpdateRule::Uses(const Parameter& parameter, int slot) const {
  if (parameter.rule == Parameter::Rule::kLossScale) return false;
  if (slot == model_slot()) return !parameter.shards[0].group.frozen;
  const Needs& needs = TakesWhole(parameter) ? matrix_needs_ : flat_needs_;
  return parameter.rule == Parameter::Rule::kUpdater && std::ranges::count(needs.slots, slot) > 0;
}

bool UpdateRule::TakesWhole(const Parameter& parameter) const {
  const MuonProto& muon = conf_.muon_conf();
  return asks_for_matrices_ && parameter.rule == Parameter::Rule::kUpdater &&
         MatrixShape(parameter) && !MatchesAny(muon.exclude(), parameter) &&
         (parameter.is_hidden_matrix || MatchesAny(muon.include(), parameter));
}

int64_t UpdateRule::NearestCut(const ShardIndex& shards, int holder, int64_t floats) const {
  for (const auto& [parameter, shard, filled] : shards.Within({holder}, {floats, floats + 1})) {
    if (!TakesWhole(*parameter)) continue;
    const int64_t end = RoundUp(shard->offset + ElementCount(shard->shape), kGrain);
    return floats - shard->offset < end - floats ? shard->offset : end;
  }
  return floats;
}

float UpdateRule::RateScale(const Parameter& parameter) const {
  return parameter.conf->lr_scale() *
         static_cast<float>(std::pow(conf_.layer_decay(), parameter.layers_after));
}

float UpdateRule::Rate(int64_t step) const {
  const int64_t warmup = rate_conf_.warmup_steps();
  const double ramp = step < warmup ? static_cast<double>(step + 1) / warmup : 1;
  return static_cast<float>(schedule_(rate_conf_, step) * ramp);
}

UpdateRule::StepNumbers UpdateRule::NumbersAt(int64_t step) const {
  StepNumbers numbers{Rate(step)};
  for (size_t i = 0; i < each_step_.size(); ++i) {
    numbers[1 + i] = static_cast<float>(each_step_[i](step - first_step_));
  }
  // The average outlives a change of updater, so it counts from the job's first step.
  const MovingAverageProto& average = conf_.moving_average();
  const auto updates = static_cast<double>(std::max<int64_t>(0, step - job_.proto().step()));
  const double most = average.warmup() ? (1 + updates) / (10 + updates) : 1;
  numbers[1 + each_step_.size()] = static_cast<float>(1 - std::min<double>(average.decay(), most));
  return numbers;
}

std::vector<UpdateRule::Run> UpdateRule::Runs(const ShardIndex& shards, int holder,
                                              Range range) const {
  const auto are_alike = [&](const Parameter& a, const Parameter& b) {
    return a.rule == b.rule && a.momentum == b.momentum && RateScale(a) == RateScale(b) &&
           a.conf->wd_scale() == b.conf->wd_scale() &&
           a.conf->non_negative() == b.conf->non_negative() && !TakesWhole(a) && !TakesWhole(b);
  };
  std::vector<Run> runs;
  for (const auto& [parameter, shard, floats] : shards.Within({holder}, range)) {
    CHECK(!TakesWhole(*parameter) || floats.size() == ElementCount(parameter->layout.shape));
    if (!runs.empty() && are_alike(*runs.back().like, *parameter)) {
      runs.back().range.end = floats.end;
    } else {
      runs.push_back({floats, parameter});
    }
  }
  return runs;
}

void UpdateRule::ApplyUpdater(const Parameter& like, Value gradient,
                              const std::vector<Value>& numbers,
                              std::vector<Value>& version) const {
  if (conf_.clip_high() > conf_.clip_low()) {
    gradient = Min(Max(gradient, conf_.clip_low()), conf_.clip_high());
  }
  const float decay = conf_.weight_decay() * like.conf->wd_scale();
  const bool is_whole = TakesWhole(like);
  size_t asked = (is_whole ? matrix_needs_ : flat_needs_).first_number;
  Update update{
      version[0],
      decay > 0 ? gradient + version[0] * decay : gradient,
      numbers[0] * RateScale(like),
      [&](const std::string& name) -> Value& {
        return version.at(1 + (std::ranges::find(state_names_, name) - state_names_.begin()));
      },
      gradient,
      decay,
      [&](const auto& /*number*/) { return numbers.at(++asked); },
      [&] { return is_whole ? MatrixShape(like) : std::nullopt; }};
  updater_(conf_, update);
  version[0] = like.conf->non_negative() ? Relu(update.value) : update.value;
}

Graph UpdateRule::BuildGraph(const ShardIndex& shards, int holder, Range range, bool in_place,
                             bool guarded) const {
  Graph graph;
  graph.scope.layer = "update";
  std::vector<Value> numbers = {graph.AddInput({{1}}, {UpdateBlock::kRate, 0})};
  // Sliced out, as one input that is not aligned would keep a whole kernel from loading vectors.
  for (int64_t i = 1; i <= 1 + std::ssize(each_step_); ++i) {
    numbers.push_back(Slice(graph.AddInput({{i + 1}}, {UpdateBlock::kRate, 0}), 0, i, 1));
  }
  const Value clip_factor = graph.AddInput({{1}}, {UpdateBlock::kClipFactor, 0});
  const Value healthy = graph.AddInput({{1}}, {UpdateBlock::kHealthy, 0});
  const Value applied = Greater(clip_factor, 0);
  uint64_t check_offset = 0;
  for (const Run& run : Runs(shards, holder, range)) {
    const Parameter& like = *run.like;
    if (in_place && like.rule == Parameter::Rule::kFixed) continue;
    const auto at = [&](int block, size_t slot) {
      return Location{
          block, (slot * range.size() + run.range.first - range.first) * uint64_t{sizeof(float)}};
    };
    const auto read = [&](Location from) { return graph.AddInput({{run.range.size()}}, from); };
    std::vector<Value> version;
    for (size_t slot = 0; slot <= state_names_.size(); ++slot) {
      version.push_back(read(at(UpdateBlock::kVersion, slot)));
    }
    const std::vector<Value> before = version;
    const Value gradient = read(at(UpdateBlock::kGradients, 0));

    const bool is_scale = like.rule == Parameter::Rule::kLossScale;
    if (is_scale) {
      version[0] = NextLossScale(version[0], applied);
    } else if (like.rule == Parameter::Rule::kAverage) {
      version[0] = version[0] * (1 - like.momentum) + gradient * like.momentum;
    } else if (like.rule == Parameter::Rule::kUpdater) {
      const bool has_factor = clips_norm() || scales_loss_;
      ApplyUpdater(like, has_factor ? gradient * clip_factor : gradient, numbers, version);
    }
    if (conf_.has_moving_average() && !is_scale) {
      version.back() = version.back() + (version[0] - version.back()) * numbers.back();
    }

    for (size_t slot = 0; slot < version.size(); ++slot) {
      if (in_place && version[slot].id() == before[slot].id()) continue;
      if (scales_loss_ && !is_scale) version[slot] = Select(applied, version[slot], before[slot]);
      if (guarded) version[slot] = Select(healthy, version[slot], before[slot]);
      graph.AddOutput(version[slot],
                      at(in_place ? UpdateBlock::kVersion : UpdateBlock::kNewVersion, slot));
    }
    if (!in_place) {
      graph.AddOutput(Sum(version[0], 0), {UpdateBlock::kChecks, check_offset});
      check_offset += kAlignment;
    }
  }
  return graph;
}

uint64_t CheckBytes(const Graph& update) {
  return kAlignment * std::ranges::count_if(update.outputs, [](const Output& output) {
           return output.location.block == UpdateBlock::kChecks;
         });
}

}  // namespace lionet
