// The updaters. AdamW and Muon are PyTorch's. The others have SINGA's formulas: the rate is inside
// SGD's momentum, delta is inside the square root, and there is no bias correction. All but Muon
// fuse into one pass over memory.
#include <algorithm>
#include <cmath>

#include "lionet/updater.h"

namespace lionet {
namespace {

// average = decay * average + (1 - decay) * sample; returns it.
Value Blend(Value& average, float decay, Value sample) {
  return average = average * decay + sample * (1 - decay);
}

void Sgd(const UpdaterProto& conf, Update& update) {
  const Value step = update.gradient * update.rate;
  if (conf.momentum() > 0) {
    Value& velocity = update.state("velocity");
    velocity = velocity * conf.momentum() - step;
    update.value = update.value + velocity;
  } else {
    update.value = update.value - step;
  }
}

void Nesterov(const UpdaterProto& conf, Update& update) {
  Value& descent = update.state("descent");
  const Value carried = descent * conf.momentum();
  descent = carried + update.gradient * update.rate;
  update.value = update.value - (descent * (1 + conf.momentum()) - carried);
}

void AdaGrad(const UpdaterProto& conf, Update& update) {
  Value& squares = update.state("sum_of_squares");
  squares = squares + update.gradient * update.gradient;
  update.value = update.value - update.gradient * update.rate / Sqrt(squares + conf.delta());
}

Value MeanSquare(Update& update, float decay) {
  return Blend(update.state("mean_square"), decay, update.gradient * update.gradient);
}

void RmsProp(const UpdaterProto& conf, Update& update) {
  const Value square = MeanSquare(update, conf.rmsprop_conf().rho());
  update.value = update.value - update.gradient * update.rate / Sqrt(square + conf.delta());
}

void AdaDelta(const UpdaterProto& conf, Update& update) {
  const float rho = conf.adadelta_conf().rho();
  const Value square = MeanSquare(update, rho);
  Value& square_step = update.state("mean_square_step");
  const Value step =
      update.gradient * Sqrt(square_step + conf.delta()) / Sqrt(square + conf.delta());
  Blend(square_step, rho, step * step);
  update.value = update.value - step * update.rate;
}

void Adam(const UpdaterProto& conf, Update& update) {
  const Value mean = Blend(update.state("mean"), conf.adam_conf().beta1(), update.gradient);
  const Value square = MeanSquare(update, conf.adam_conf().beta2());
  update.value = update.value - mean * update.rate / Sqrt(square + conf.delta());
}

// As in PyTorch, with t counting from 1:
//   w = w (1 - r decay) - r m / (1 - beta1^t) / (sqrt(u / (1 - beta2^t)) + delta)
void AdamW(const UpdaterProto& conf, Update& update) {
  const auto unbiased_mean = [&](const char* state, float beta, Value sample) {
    return Blend(update.state(state), beta, sample) * update.each_step([beta](int64_t step) {
      return beta < 1 ? 1 / (1 - std::pow(double{beta}, step + 1)) : 1;
    });
  };
  const Value gradient = update.undecayed_gradient;
  const Value mean = unbiased_mean("mean", conf.adam_conf().beta1(), gradient);
  const Value square = unbiased_mean("mean_square", conf.adam_conf().beta2(), gradient * gradient);
  Value step = mean / (Sqrt(square) + conf.delta());
  if (update.weight_decay > 0) step = step + update.value * update.weight_decay;
  update.value = update.value - step * update.rate;
}

// Keeps the singular vectors of x, whose norm is at most 1, and moves its singular values to
// about 1. Each Newton-Schulz iteration takes a singular value s to a s + b s^3 + c s^5.
Value Orthogonalize(Value x, int iterations) {
  constexpr float kA = 3.4445F;
  constexpr float kB = -4.775F;
  constexpr float kC = 2.0315F;
  const bool tall = x.size(0) > x.size(1);  // The Gram matrix is of the shorter side.
  for (int i = 0; i < iterations; ++i) {
    const Value gram = MatMul(x, x, {.transpose_a = tall, .transpose_b = !tall});
    const Value factor = gram * kB + MatMul(gram, gram) * kC;
    x = x * kA + (tall ? MatMul(x, factor) : MatMul(factor, x));
  }
  return x;
}

// For a hidden matrix, with m the mean gradient and f the factor of its shape:
//   w = w (1 - r decay) - r f Orthogonalize(d / |d|), where d = momentum m + (1 - momentum) g
void Muon(const UpdaterProto& conf, Update& update) {
  const MuonProto& muon = conf.muon_conf();
  const std::optional<Shape> shape = update.matrix();
  if (!shape) {
    update.rate = update.rate * muon.adamw_lr_scale();
    return AdamW(conf, update);
  }
  const float momentum = conf.has_momentum() ? conf.momentum() : 0.95F;
  Value direction = Blend(update.state("mean"), momentum, update.undecayed_gradient);
  if (muon.nesterov()) Blend(direction, momentum, update.undecayed_gradient);
  direction = direction / Max(Sqrt(Sum(direction * direction, 0)), 1e-7F);
  direction = Reshape(Orthogonalize(Reshape(direction, *shape), muon.ns_steps()), {-1});

  const auto rows = static_cast<float>((*shape)[0]);
  const auto columns = static_cast<float>((*shape)[1]);
  Value step = direction * (muon.adjust_lr() == MuonProto::kOriginal
                                ? std::sqrt(std::max(1.0F, rows / columns))
                                : 0.2F * std::sqrt(std::max(rows, columns)));
  if (update.weight_decay > 0) step = step + update.value * update.weight_decay;
  update.value = update.value - step * update.rate;
}

void AdaMax(const UpdaterProto& conf, Update& update) {
  const Value mean = Blend(update.state("mean"), conf.adammax_conf().beta1(), update.gradient);
  Value& peak = update.state("peak");
  peak = Max(peak * conf.adammax_conf().beta2(), Abs(update.gradient)) + conf.delta();
  update.value = update.value - mean * update.rate / peak;
}

const Registration<Updater> kUpdaters[] = {
    {{"kSGD"}, Sgd},         {{"kNesterov"}, Nesterov}, {{"kAdaGrad"}, AdaGrad},
    {{"kRMSProp"}, RmsProp}, {{"kAdaDelta"}, AdaDelta}, {{"kAdam"}, Adam},
    {{"kAdamMax"}, AdaMax},  {{"kAdamW"}, AdamW},       {{"kMuon"}, Muon},
};

}  // namespace
}  // namespace lionet
