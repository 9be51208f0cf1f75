#include "job/validate.h"

#include <limits>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "job/excerpt.h"
#include "job/lora.h"
#include "job/phases.h"
#include "job/ranges.h"
#include "job/setting.h"
#include "job/singa/upgrade.h"

namespace lionet {
namespace {

std::string Subject(const LayerProto& layer) {
  return fmt::format("layer '{}': ", Excerpt(layer.name()));
}

// Throws unless `owner` gives the Setting of that `name`. `who` needs it.
void Require(const Job& job, const google::protobuf::Message& owner, const std::string& who,
             const char* name) {
  const Setting setting(owner, name);
  if (setting.IsGiven(owner)) return;
  const std::string block(setting.block->name());
  throw BadInput("{}: {} needs {} {{ {}: ... }}", job.Where(owner, block), who, block,
                 setting.field->name());
}

void CheckFixedSteps(const Job& job, const FixedStepProto& steps) {
  if (steps.step_size() != steps.step_lr_size()) {
    throw BadInput("{}: fixedstep_conf has {} of step and {} of step_lr. Give one rate a step.",
                   job.Where(steps), steps.step_size(), steps.step_lr_size());
  }
  for (int i = 1; i < steps.step_size(); ++i) {
    if (steps.step(i) < steps.step(i - 1)) {
      throw BadInput("{}: step {} follows step {}. List the steps in rising order.",
                     job.Where(steps, "step", i), steps.step(i), steps.step(i - 1));
    }
  }
}

void CheckSchedule(const Job& job, const LRGenProto& rate) {
  if (rate.has_user_type()) return;
  const auto require = [&](const char* setting) {
    Require(job, rate, "a learning rate of type " + ChangeMethod_Name(rate.type()), setting);
  };
  switch (rate.type()) {
    case kInverseT:
      require("inverset_conf.final_lr");
      break;
    case kExponential:
      require("exponential_conf.change_freq");
      break;
    case kLinear:
      require("linear_conf.change_freq");
      require("linear_conf.final_lr");
      break;
    case kStep:
      require("step_conf.change_freq");
      break;
    case kFixedStep:
      require("fixedstep_conf.step");
      CheckFixedSteps(job, rate.fixedstep_conf());
      break;
    default:
      break;
  }
}

void CheckUpdater(const Job& job, const UpdaterProto& updater) {
  if (updater.has_rmsprop_conf()) Require(job, updater, "kRMSProp", "rmsprop_conf.rho");
  if (updater.clip_low() > updater.clip_high()) {
    throw BadInput("{}: clip_low {} is above clip_high {}", job.Where(updater, "clip_low"),
                   updater.clip_low(), updater.clip_high());
  }
  CheckSchedule(job, updater.learning_rate());
}

void CheckCluster(const Job& job, const ClusterProto& cluster) {
  if (cluster.nworker_groups() % cluster.nserver_groups() != 0) {
    throw BadInput("{}: nserver_groups {} must divide nworker_groups {}",
                   job.Where(cluster, "nserver_groups"), cluster.nserver_groups(),
                   cluster.nworker_groups());
  }
  for (const LayerProto* layer : job.Layers(kTrain)) {
    if (const int64_t batch = BatchSize(*layer); batch > 0 && cluster.batch_shards() > batch) {
      throw BadInput("{}: batch_shards {} is more than the {} rows in a batch of layer '{}'",
                     job.Where(cluster, "batch_shards"), cluster.batch_shards(), batch,
                     Excerpt(layer->name()));
    }
  }
}

void CheckBounds(const Job& job, const ParamGenProto& init, const std::string& subject) {
  if (init.low() > init.high()) {
    throw BadInput("{}: {}low {} is above high {}", job.Where(init, "low"), subject, init.low(),
                   init.high());
  }
}

void CheckDefaults(const Job& job, const ParamProto& defaults) {
  CheckBounds(job, defaults.init(), "");
  if (defaults.has_name() || defaults.has_share_from()) {
    throw BadInput("{}: defaults are for many parameters, and so have no name or share_from",
                   job.Where(defaults));
  }
}

// The size of `scores` may be left to the data, which is read later.
void CheckLayer(const Job& job, const LayerProto& layer, const std::set<std::string>& scores) {
  singa::RefuseRemains(job, layer);
  if (!layer.has_user_type() && layer.type() == kUserLayer) {
    throw BadInput("{}: {}it needs a type, or a user_type", job.Where(layer), Subject(layer));
  }
  const LayerTraits traits = TraitsOf(layer);
  if (traits.required != nullptr && !(traits.data_may_size && scores.contains(layer.name()))) {
    Require(job, layer, Subject(layer) + LayerType_Name(layer.type()), traits.required);
  }
  CheckRanges(job, layer, Subject(layer));
  if (BatchSize(layer) > std::numeric_limits<int32_t>::max()) {
    throw BadInput("{}: {}the batch sizes add up to more than 2^31 - 1",
                   job.Where(layer.store_conf(), "batchsize"), Subject(layer));
  }
  for (const ParamProto& param : layer.param()) CheckBounds(job, param.init(), Subject(layer));
}

// What holds across all phases.
void CheckNet(const Job& job, const NetProto& net) {
  if (net.layer_size() == 0) {
    throw BadInput("{}: the job has no layers. It needs neuralnet {{ layer {{ ... }} }}.",
                   job.Where(job.proto(), "neuralnet"));
  }
  CheckDefaults(job, net.weight_defaults());
  CheckDefaults(job, net.bias_defaults());
  const LayerProto* includes = nullptr;
  const LayerProto* excludes = nullptr;
  for (const LayerProto& layer : net.layer()) {
    if (layer.name().empty()) throw BadInput("{}: this layer needs a name", job.Where(layer));
    if (layer.include_size() > 0) includes = &layer;
    if (layer.exclude_size() > 0) excludes = &layer;
    if (includes != nullptr && excludes != nullptr) {
      throw BadInput("{}: the net has both include ({}) and exclude ({}). Use only one of the two.",
                     job.Where(layer), job.Where(*includes, "include"),
                     job.Where(*excludes, "exclude"));
    }
  }
}

[[noreturn]] void RefuseSource(const Job& job, Phase phase, const LayerProto& layer, int index) {
  const std::string where = job.Where(layer, "srclayers", index);
  const std::string source = Excerpt(layer.srclayers(index));
  std::vector<std::string> names;
  for (const LayerProto& other : job.proto().neuralnet().layer()) {
    if (other.name() != layer.srclayers(index)) {
      if (other.name() != layer.name()) names.push_back(other.name());
      continue;
    }
    std::string advice = fmt::format("Add a layer of that name to {}", Phase_Name(phase));
    if (phase != kTrain) {
      advice += fmt::format(", or set {}_steps: 0", phase == kTest ? "test" : "validate");
    }
    throw BadInput("{}: {}its source '{}' ({}) is left out of phase {}. {}.", where, Subject(layer),
                   source, job.Where(other), Phase_Name(phase), advice);
  }
  throw BadInput("{}: {}srclayers names '{}', and there is no such layer.{}", where, Subject(layer),
                 source, Suggestion(source, names));
}

}  // namespace

void ValidatePhase(const Job& job, Phase phase) {
  const std::vector<const LayerProto*> layers = job.Layers(phase);
  if (layers.empty()) {
    throw BadInput("{}: include and exclude leave no layer in phase {}",
                   job.Where(job.proto(), "neuralnet"), Phase_Name(phase));
  }
  std::set<std::string> scores;
  for (const LayerProto* layer : layers) {
    if (ReadsLabels(*layer) && layer->srclayers_size() > 0) scores.insert(layer->srclayers(0));
  }
  std::map<std::string, const LayerProto*> by_name;
  for (const LayerProto* layer : layers) {
    CheckLayer(job, *layer, scores);
    if (const auto [first, is_new] = by_name.emplace(layer->name(), layer); !is_new) {
      throw BadInput(
          "{}: phase {} already has a layer named '{}' ({}). Rename one, or give each "
          "its own phases with include.",
          job.Where(*layer, "name"), Phase_Name(phase), Excerpt(layer->name()),
          job.Where(*first->second, "name"));
    }
  }
  for (const LayerProto* layer : layers) {
    for (int i = 0; i < layer->srclayers_size(); ++i) {
      if (!by_name.contains(layer->srclayers(i))) RefuseSource(job, phase, *layer, i);
    }
  }
}

void Validate(const Job& job) {
  const JobProto& proto = job.proto();
  CheckRanges(job, proto, "");
  CheckNet(job, proto.neuralnet());
  CheckLora(job);
  CheckUpdater(job, proto.updater());
  const bool validates = EvaluationSteps(job, kVal).has_value();
  const bool tests = EvaluationSteps(job, kTest).has_value();
  // A job written only to evaluate need not have a net to train.
  if (proto.train_steps() > 0 || proto.has_updater() || !(validates || tests)) {
    ValidatePhase(job, kTrain);
  }
  if (validates) ValidatePhase(job, kVal);
  if (tests) ValidatePhase(job, kTest);
  CheckCluster(job, proto.cluster());
}

}  // namespace lionet
