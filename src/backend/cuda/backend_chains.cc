// Which chains the CUDA back end runs as one kernel.
#include <utility>

#include "backend/cuda/backend.h"
#include "backend/cuda/sequence.h"
#include "runtime/chain.h"

namespace lionet::cuda {
namespace {

// Whether the chain's first op has a library's kernels, which may be worth a second pass.
bool IsTimed(const Chain& chain) { return Flops(chain.first.op, chain.first.inputs) > 0; }

}  // namespace

// Which ops follow each other depends on how a job is laid out, and a chain's sums have another
// order than its ops'. So the same bits rule chains out.
std::vector<std::unique_ptr<Kernel>> CudaBackend::Fuse(const std::vector<Chain>& chains) {
  std::vector<std::unique_ptr<Kernel>> fused(chains.size());
  if (options_.deterministic) return fused;
  Select();
  std::vector<std::vector<kernels::Plan>> plans;
  std::vector<bool> is_open;
  std::vector<kernels::Plan> wanted;
  std::vector<Signature> rivals;
  for (const Chain& chain : chains) {
    std::vector<kernels::Plan>& own = plans.emplace_back(MakePlans(chain, shared_.limits()));
    is_open.push_back(!own.empty() && IsTimed(chain) && !tuner_.Recall(chain, own));
    if (is_open.back()) rivals.insert(rivals.end(), {chain.first, chain.second});
    wanted.insert(wanted.end(), own.begin(), own.end());
  }
  shared_.Anticipate(wanted);
  Anticipate(rivals);
  for (size_t i = 0; i < chains.size(); ++i) {
    const Chain& chain = chains[i];
    if (is_open[i] && !tuner_.Recall(chain, plans[i])) {
      tuner_.Race(chain, plans[i], *InTurn(chain), shared_);
    }
    if (auto kernel = plans[i].empty() ? nullptr : shared_.Prepare(plans[i][0])) {
      fused[i] = Bind(chain.first.op, std::move(kernel));
    }
  }
  return fused;
}

std::unique_ptr<Kernel> CudaBackend::InTurn(const Chain& chain) {
  const auto operands = [](kernels::Operand (*at)(int), size_t first, size_t count) {
    std::vector<kernels::Operand> list(count);
    for (size_t i = 0; i < count; ++i) list[i] = at(static_cast<int>(first + i));
    return list;
  };
  const size_t inputs = chain.first.inputs.size();
  const size_t outputs = chain.first.outputs.size();
  std::vector<kernels::Operand> read = operands(InputAt, inputs, chain.second.inputs.size());
  for (const auto& [input, result] : chain.results) read[input] = OutputAt(result);
  auto sequence = std::make_unique<Sequence>("the ops in turn");
  sequence->Add(Prepare(chain.first), operands(InputAt, 0, inputs), operands(OutputAt, 0, outputs));
  sequence->Add(Prepare(chain.second), read,
                operands(OutputAt, outputs, chain.second.outputs.size()));
  return sequence;
}

}  // namespace lionet::cuda
