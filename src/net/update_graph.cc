#include "net/update_graph.h"

#include <algorithm>
#include <utility>

#include "net/lookup.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

// Neighbouring parameters that are updated alike, and so by one kernel.
struct Run {
  Range range;
  const Parameter* like;
};

bool UpdatedAlike(const Parameter& a, const Parameter& b) {
  return a.rule == b.rule && a.momentum == b.momentum && a.conf->lr_scale() == b.conf->lr_scale() &&
         a.conf->wd_scale() == b.conf->wd_scale() &&
         a.conf->non_negative() == b.conf->non_negative();
}

std::vector<Run> AlikeRuns(const ShardIndex& shards, int holder, Range range) {
  std::vector<Run> runs;
  for (const auto& [parameter, shard, floats] : shards.Within({holder}, range)) {
    if (!runs.empty() && UpdatedAlike(*runs.back().like, *parameter)) {
      runs.back().range.end = floats.end;
    } else {
      runs.push_back({floats, parameter});
    }
  }
  return runs;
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

UpdateRule::UpdateRule(const Job& job)
    : job_(job),
      conf_(UpdaterConf(job)),
      updater_(Lookup<Updater>(job, conf_, "updater")),
      schedule_(Lookup<Schedule>(job, conf_.learning_rate(), "learning rate")),
      rate_conf_(conf_.learning_rate()),
      first_step_(job.proto().facts().updater_start()) {
  if (!rate_conf_.cosine_conf().has_change_freq()) {
    rate_conf_.mutable_cosine_conf()->set_change_freq(job.proto().train_steps());
  }
  // A dry run shows which states and numbers the updater needs under these settings.
  Graph graph;
  Value any = Fill(graph, {1}, 0);
  Update update{any, any, any, [&](const std::string& name) -> Value& {
                  if (std::ranges::count(state_names_, name) == 0) state_names_.push_back(name);
                  return any;
                }};
  update.each_step = [&](std::function<double(int64_t)> number) {
    each_step_.push_back(std::move(number));
    return any;
  };
  updater_(conf_, update);
  if (each_step_.size() >= StepNumbers().size()) {
    throw BadInput("{}: the updater calls `each_step` {} times, and the limit is {}",
                   job.Where(conf_), each_step_.size(), StepNumbers().size() - 1);
  }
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
  return numbers;
}

Graph UpdateRule::BuildGraph(const ShardIndex& shards, int holder, Range range, bool in_place,
                             bool guarded) const {
  Graph graph;
  graph.scope.layer = "update";
  const Value rate = graph.AddInput({{1}}, {UpdateBlock::kRate, 0});
  // Sliced out, as one input that is not aligned would keep a whole kernel from loading vectors.
  std::vector<Value> numbers;
  for (int64_t i = 1; i <= std::ssize(each_step_); ++i) {
    numbers.push_back(Slice(graph.AddInput({{i + 1}}, {UpdateBlock::kRate, 0}), 0, i, 1));
  }
  const Value clip_factor = graph.AddInput({{1}}, {UpdateBlock::kClipFactor, 0});
  const Value healthy = graph.AddInput({{1}}, {UpdateBlock::kHealthy, 0});
  uint64_t check_offset = 0;
  for (const auto& run : AlikeRuns(shards, holder, range)) {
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
    Value gradient = read(at(UpdateBlock::kGradients, 0));

    if (like.rule == Parameter::Rule::kAverage) {
      version[0] = version[0] * (1 - like.momentum) + gradient * like.momentum;
    } else if (like.rule == Parameter::Rule::kUpdater) {
      if (clips_norm()) gradient = gradient * clip_factor;
      if (conf_.clip_high() > conf_.clip_low()) {
        gradient = Min(Max(gradient, conf_.clip_low()), conf_.clip_high());
      }
      const float decay = conf_.weight_decay() * like.conf->wd_scale();
      size_t asked = 0;
      Update update{
          version[0],
          decay > 0 ? gradient + version[0] * decay : gradient,
          rate * like.conf->lr_scale(),
          [&](const std::string& name) -> Value& {
            return version.at(1 + (std::ranges::find(state_names_, name) - state_names_.begin()));
          },
          gradient,
          decay,
          [&](const auto& /*number*/) { return numbers.at(asked++); }};
      updater_(conf_, update);
      version[0] = like.conf->non_negative() ? Relu(update.value) : update.value;
    }

    for (size_t slot = 0; slot < version.size(); ++slot) {
      if (in_place && version[slot].id() == before[slot].id()) continue;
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
