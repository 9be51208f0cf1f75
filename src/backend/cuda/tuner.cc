#include "backend/cuda/tuner.h"

#include <glog/logging.h>

#include <cmath>
#include <limits>
#include <sstream>
#include <utility>

#include "runtime/chain.h"

namespace lionet::cuda {
namespace {

constexpr float kNever = std::numeric_limits<float>::infinity();
// On tensor cores, so many of a family in a row that take twice the best time speak for the rest.
constexpr int kFarLosers = 2;

std::string Text(const op::Conv& conv) {
  const Window& w = conv.window;
  return fmt::format("stride {} pad {} {} dilation {} groups {}", ToString(w.stride),
                     ToString(w.pad), ToString(w.pad_end), ToString(w.dilation), conv.groups);
}

std::string Text(const TensorType& type) {
  return fmt::format("{} {}", ToString(type.shape), InfoOf(type.dtype).name);
}

std::string Text(const Signature& signature) {
  const Op& op = signature.op;
  std::string text =
      fmt::format("{} aligned to {}:", OpName(op), std::min<uint64_t>(signature.alignment, 128));
  for (const TensorType& input : signature.inputs) text += " " + Text(input);
  text += " -> " + Text(signature.outputs[0]) + " ";
  if (const op::Conv* conv = ConvolutionOf(op)) return text + Text(*conv);
  const auto& product = std::get<op::MatMul>(op);
  return text + (product.transpose_a ? "T" : "N") + (product.transpose_b ? "T" : "N") +
         (product.exact ? " exact" : "");
}

// A plan's source has all of the second op's settings.
std::string Text(const Chain& chain, const kernels::Plan& first_plan) {
  return Text(chain.first) + first_plan.launches[0].source;
}

// The norm of the difference, over that of `expected`.
double RelativeError(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  double norm = std::numeric_limits<float>::min();
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

// Sound kernels differ by about 1e-6 in float32, by 3e-4 in TF32, and by 2e-3 in bfloat16.
double Tolerance(const Signature& signature, Precision precision) {
  return IsNarrow(signature) ? 1e-2 : precision == Precision::kTf32 ? 5e-3 : 2e-5;
}

// Null if `choice` names no candidate that runs.
std::unique_ptr<Kernel> Rebuild(const std::string& choice, const std::vector<Family>& families,
                                Trial& trial) {
  size_t family = 0;
  size_t index = 0;
  if (!(std::istringstream(choice) >> family >> index) || family >= families.size()) return nullptr;
  const std::vector<Candidate> candidates = families[family]();
  std::unique_ptr<Kernel> kernel = index < candidates.size() ? candidates[index]() : nullptr;
  return kernel != nullptr && trial.Run(*kernel) ? std::move(kernel) : nullptr;
}

}  // namespace

Tuner::Tuner(cudaStream_t stream, TrialMemory& memory, const BackendOptions& options,
             const std::string& setting)
    : stream_(stream),
      memory_(memory),
      deterministic_(options.deterministic),
      precision_(options.precision),
      cache_(options.cache_folder,
             setting + (options.precision == Precision::kTf32 ? " tf32" : " fp32")) {}

// A shared kernel takes half a second to compile, and cuBLASLt is as fast on a large product.
bool Tuner::LibraryWillDo(const Signature& signature) {
  return std::holds_alternative<op::MatMul>(signature.op) &&
         Flops(signature.op, signature.inputs) > 200'000'000;
}

std::shared_ptr<Kernel> Tuner::Choose(const Signature& signature,
                                      const std::vector<Family>& families) {
  const std::string key = Text(signature);
  std::shared_ptr<Kernel>& kernel = chosen_[key];
  if (kernel == nullptr) kernel = Search(signature, key, families);
  return kernel;
}

std::unique_ptr<Kernel> Tuner::Search(const Signature& signature, const std::string& key,
                                      const std::vector<Family>& families) const {
  Trial trial(stream_, memory_, signature);
  std::string choice = deterministic_ ? "" : cache_.Load(key, "").value_or("");
  if (auto kernel = Rebuild(choice, families, trial)) return kernel;

  // Without room for a trial the net does not fit either, which its memory plan can explain better.
  const auto fallback = [&] { return families.back()().front()(); };
  std::vector<float> expected;
  std::unique_ptr<Kernel> best;
  float best_time = kNever;
  size_t to_search = families.size();
  if (ConvolutionOf(signature.op) != nullptr) {
    best = fallback();
    if (!trial.Run(*best)) return best;
    expected = trial.Sample(0);
    if (!deterministic_) best_time = trial.Milliseconds(*best, kNever);
    choice = fmt::format("{} 0", --to_search);
  }
  const auto right = [&](const Kernel& kernel) {
    const double error = expected.empty() ? 0 : RelativeError(trial.Sample(0), expected);
    if (error <= Tolerance(signature, precision_)) return true;
    LOG(INFO) << key << ": passing over " << kernel.implementation() << ", which is off by "
              << error;
    return false;
  };

  const size_t most = precision_ != Precision::kFp32 ? kTriedOnTensorCores : kTriedPerFamily;
  for (size_t family = 0; family < to_search; ++family) {
    if (best != nullptr && LibraryWillDo(signature)) break;
    const std::vector<Candidate> candidates = families[family]();
    int losers = 0;
    for (size_t i = 0, tried = 0; i < candidates.size() && tried < most && losers < kFarLosers;
         ++i) {
      std::unique_ptr<Kernel> kernel = candidates[i]();
      if (kernel == nullptr) continue;
      ++tried;
      if (!trial.Run(*kernel) || !right(*kernel)) continue;
      if (deterministic_) return kernel;
      const float time = trial.Milliseconds(*kernel, best_time);
      VLOG(1) << key << ": " << kernel->implementation() << " takes " << time << " ms";
      if (precision_ != Precision::kFp32) losers = time > 2 * best_time ? losers + 1 : 0;
      if (time >= best_time) continue;
      best = std::move(kernel);
      best_time = time;
      choice = fmt::format("{} {}", family, i);
    }
  }
  if (best == nullptr) return fallback();
  if (!deterministic_) cache_.Store(key, "", choice);
  return best;
}

void Tuner::Race(const Chain& chain, std::vector<kernels::Plan>& plans, Kernel& in_turn,
                 SharedKernels& shared) {
  const std::string key = Text(chain, plans[0]);
  const Signature whole = chain.Whole();
  Trial trial(stream_, memory_, whole);
  if (!trial.Run(in_turn)) return plans.clear();
  std::map<size_t, std::vector<float>> expected;
  for (size_t output = 0; output < whole.outputs.size(); ++output) {
    if (output > 0 || !chain.kept.empty()) expected[output] = trial.Sample(output);
  }
  float best_time = trial.Milliseconds(in_turn, kNever);
  const std::string title = fmt::format("{}, then {}", Text(chain.first), OpName(chain.second.op));
  VLOG(1) << title << ": " << in_turn.implementation() << " take " << best_time << " ms";
  std::string winner = in_turn.implementation();
  for (const kernels::Plan& plan : plans) {
    const std::unique_ptr<Kernel> kernel = shared.Prepare(plan);
    if (kernel == nullptr || !trial.Run(*kernel)) continue;
    const auto is_right = [&](const auto& output) {
      const double error = RelativeError(trial.Sample(output.first), output.second);
      const bool is_close = error <= Tolerance(whole, precision_);
      LOG_IF(INFO, !is_close) << title << ": passing over " << plan.implementation
                              << ", whose output " << output.first << " is off by " << error;
      return is_close;
    };
    if (!std::ranges::all_of(expected, is_right)) continue;
    const float time = trial.Milliseconds(*kernel, best_time);
    VLOG(1) << title << ": " << plan.implementation << " takes " << time << " ms";
    if (time >= best_time) continue;
    best_time = time;
    winner = plan.implementation;
  }
  cache_.Store(key, "", winners_[key] = winner);
  Recall(chain, plans);
}

bool Tuner::Recall(const Chain& chain, std::vector<kernels::Plan>& plans) {
  const std::string key = Text(chain, plans[0]);
  std::string& winner = winners_[key];
  if (winner.empty()) winner = cache_.Load(key, "").value_or("");
  if (winner.empty()) return false;
  std::erase_if(plans, [&](const kernels::Plan& plan) { return plan.implementation != winner; });
  return true;
}

}  // namespace lionet::cuda
