// The learning-rate schedules, each a function of the step t alone.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "lionet/updater.h"

namespace lionet {
namespace {

double Fixed(const LRGenProto& conf, int64_t /*t*/) { return conf.base_lr(); }

// Despite its name, final_lr is a time constant.
double InverseT(const LRGenProto& conf, int64_t t) {
  return conf.base_lr() / (1 + static_cast<double>(t) / conf.inverset_conf().final_lr());
}

double Inverse(const LRGenProto& conf, int64_t t) {
  const InverseProto& inverse = conf.inverse_conf();
  return conf.base_lr() * std::pow(1 + inverse.gamma() * static_cast<double>(t), -inverse.pow());
}

double Exponential(const LRGenProto& conf, int64_t t) {
  return conf.base_lr() / std::exp2(static_cast<double>(t) / conf.exponential_conf().change_freq());
}

double Linear(const LRGenProto& conf, int64_t t) {
  const double done = std::min(1.0, static_cast<double>(t) / conf.linear_conf().change_freq());
  const double left = std::pow(1 - done, conf.linear_conf().power());
  return left * conf.base_lr() + (1 - left) * conf.linear_conf().final_lr();
}

double Stepped(const LRGenProto& conf, int64_t t) {
  const int64_t changes = t / conf.step_conf().change_freq();
  return conf.base_lr() * std::pow(conf.step_conf().gamma(), changes);
}

double FixedStep(const LRGenProto& conf, int64_t t) {
  const FixedStepProto& table = conf.fixedstep_conf();
  int entry = table.step_size() - 1;
  while (entry > 0 && table.step(entry) > t) --entry;
  return table.step_lr(entry);
}

double Cosine(const LRGenProto& conf, int64_t t) {
  const CosineProto& cosine = conf.cosine_conf();
  const double span = std::max(1, cosine.change_freq() - conf.warmup_steps());
  const double done = std::clamp(static_cast<double>(t - conf.warmup_steps()) / span, 0.0, 1.0);
  return std::lerp(double{cosine.final_lr()}, double{conf.base_lr()},
                   (1 + std::cos(std::numbers::pi * done)) / 2);
}

const Registration<Schedule> kSchedules[] = {
    {{"kFixed"}, Fixed},         {{"kInverseT"}, InverseT},
    {{"kInverse"}, Inverse},     {{"kExponential"}, Exponential},
    {{"kLinear"}, Linear},       {{"kStep"}, Stepped},
    {{"kFixedStep"}, FixedStep}, {{"kCosine"}, Cosine},
};

}  // namespace
}  // namespace lionet
