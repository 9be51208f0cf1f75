#include "backend/cuda/fused_attention.h"

#include <glog/logging.h>

#include <utility>

#include "backend/kernels/attention.h"
#include "base/arithmetic.h"
#include "graph/attention.h"

namespace lionet::cuda {
namespace {

// The gradient of an Attention, or the Attention of a gradient.
Signature OtherDirection(const Signature& signature) {
  const op::Attention& attention = *AttentionOf(signature.op);
  const std::vector<TensorType>& in = signature.inputs;
  if (std::holds_alternative<op::AttentionGrad>(signature.op)) {
    return {attention, {in.begin() + 3, in.end()}, {in[1], in[2]}, signature.alignment};
  }
  const std::vector<TensorType>& out = signature.outputs;
  Signature grad = {op::AttentionGrad{attention},
                    {out[0], out[0], out[1]},
                    {in.begin(), in.begin() + (attention.packed_key_heads > 0 ? 1 : 3)},
                    signature.alignment};
  grad.inputs.insert(grad.inputs.end(), in.begin(), in.end());
  return grad;
}

// The scratch holds what the setup leaves, and then the core's own.
class SetupThenCore : public Kernel {
 public:
  SetupThenCore(cudaStream_t stream, const Signature& signature, kernels::AttentionSetup layout,
                std::unique_ptr<Kernel> setup, std::shared_ptr<Kernel> core)
      : stream_(stream),
        floats_(AttentionLayout(signature.op, signature.inputs).v.input + 1),
        clears_(std::holds_alternative<op::AttentionGrad>(signature.op) &&
                AttentionOf(signature.op)->has_lengths),
        layout_(std::move(layout)),
        setup_(std::move(setup)),
        core_(std::move(core)) {}

  void Enqueue(const Arguments& arguments) override {
    setup_->Enqueue(arguments);
    for (const Buffer& output : arguments.outputs) {
      if (clears_) Check(cudaMemsetAsync(Address(output), 0, output.size, stream_), "fill memory");
    }
    const Buffer& scratch = arguments.scratch;
    Arguments inner = {{arguments.inputs.begin(), arguments.inputs.begin() + floats_},
                       arguments.outputs,
                       scratch.View(SetupBytes(), core_->scratch_bytes())};
    for (const uint64_t start :
         {layout_.query_lengths, layout_.key_lengths, layout_.seed, layout_.offset, layout_.bias}) {
      inner.inputs.push_back(scratch.View(start, SetupBytes() - start));
    }
    core_->Enqueue(inner);
  }

  uint64_t scratch_bytes() const override { return SetupBytes() + core_->scratch_bytes(); }
  std::string implementation() const override { return core_->implementation(); }

 private:
  uint64_t SetupBytes() const { return RoundUp(setup_->scratch_bytes(), kAlignment); }

  cudaStream_t stream_;
  int floats_;   // How many inputs come before the integers.
  bool clears_;  // cuDNN need not write the gradients of the keys past a sequence's length.
  kernels::AttentionSetup layout_;
  std::unique_ptr<Kernel> setup_;
  std::shared_ptr<Kernel> core_;
};

}  // namespace

// It has a band of keys along the diagonal, lengths, and a bias that can stand for segments.
// Lengths with either of the others can leave a query no key, and either of those can leave a key
// no query unless the scores are square; cuDNN promises no zeros for such rows.
bool FusedAttention::Suits(const Signature& signature) {
  if (AttentionOf(signature.op) == nullptr) return false;
  const AttentionLayout at(signature.op, signature.inputs);
  constexpr int64_t kLargestBias = int64_t{1} << 29;
  const bool is_local = at.settings.window > 0 || at.segments;
  return !at.offset && !at.mask && !(is_local && at.lengths) &&
         (at.q.steps == at.k.steps || !(is_local || at.settings.causal)) &&
         (!at.segments || at.sequences * at.q.steps * at.k.steps <= kLargestBias);
}

std::unique_ptr<Kernel> FusedAttention::Prepare(const Signature& signature) {
  std::shared_ptr<Kernel> core = Core(signature);
  const bool drops = AttentionOf(signature.op)->dropout > 0;
  if (core == nullptr || (drops && Core(OtherDirection(signature)) == nullptr)) return nullptr;
  return WithSetup(signature, std::move(core));
}

std::shared_ptr<Kernel> FusedAttention::Core(const Signature& signature) {
  const AttentionLayout at(signature.op, signature.inputs);
  const op::Attention& settings = at.settings;
  const std::string key = fmt::format(
      "{} of {} to {}, packed key heads {}, time-major {}, scale {}, causal {}, window {}, "
      "lengths {}, segments {}, dropout {}",
      OpName(signature.op), ToString(signature.inputs[at.q.input].shape),
      ToString(signature.inputs[at.k.input].shape), settings.packed_key_heads, settings.time_major,
      settings.scale, settings.causal, settings.window, settings.has_lengths, settings.has_segments,
      settings.dropout);
  const auto [entry, is_new] = cores_.try_emplace(key);
  if (!is_new) return entry->second;
  // Each engine takes seconds to compile, so none is timed against the first. That one runs once
  // here, and so has nothing left to load while a graph is captured.
  for (const Candidate& candidate : library_(signature)) {
    const std::shared_ptr<Kernel> core = candidate();
    if (core != nullptr && Trial(stream_, memory_, signature).Run(*WithSetup(signature, core))) {
      return entry->second = core;
    }
  }
  LOG(INFO) << key << ": cuDNN has no fused kernel, so Lionet's own is used; GLOG_v=1 shows why";
  return nullptr;
}

std::unique_ptr<Kernel> FusedAttention::WithSetup(const Signature& signature,
                                                  std::shared_ptr<Kernel> core) {
  kernels::AttentionSetup layout = kernels::PlanAttentionSetup(signature, shared_.limits());
  std::unique_ptr<Kernel> setup = shared_.Prepare(std::exchange(layout.plan, {}));
  CHECK(setup != nullptr);
  return std::make_unique<SetupThenCore>(stream_, signature, layout, std::move(setup),
                                         std::move(core));
}

}  // namespace lionet::cuda
