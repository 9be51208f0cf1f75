// An updater of our own, Lion, which moves each weight by the rate, against the sign of a blend:
//   w -= rate * sign(beta1 m + (1 - beta1) g);  m = beta2 m + (1 - beta2) g
#include <lionet/updater.h>

#include "settings.pb.h"

namespace {

void Lion(const lionet::UpdaterProto& conf, lionet::Update& update) {
  const example::LionProto& settings = conf.GetExtension(example::lion_conf);
  lionet::Value& momentum = update.state("momentum");
  const auto blend = [&](float beta) { return momentum * beta + update.gradient * (1 - beta); };
  const lionet::Value direction = blend(settings.beta1());
  update.value = update.value - update.rate * (Greater(direction, 0) - Greater(0, direction));
  momentum = blend(settings.beta2());
}

const lionet::Registration<lionet::Updater> kLion({"Lion"}, Lion);

}  // namespace
