#include "runtime/graph_kernels.h"

#include <numeric>

#include "base/fail.h"

namespace lionet {
namespace {

// A result is not read back, and unless it is kept it is not written either.
uint64_t SavedBytes(const Chain& chain) {
  uint64_t bytes = 0;
  for (const auto& [input, result] : chain.results) {
    bytes += chain.second.inputs[input].bytes() * (chain.kept.contains(result) ? 1 : 2);
  }
  return bytes;
}

}  // namespace

Signature GraphKernels::SignatureAt(size_t position, const MemoryPlan& plan) const {
  const Node& node = graph_.nodes[position];
  Signature signature{*node.As<Op>(), graph_.Types(node.inputs), graph_.Types(node.outputs)};
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const ValueId value : *values) {
      signature.alignment = std::gcd(signature.alignment, plan.address(value).offset);
    }
  }
  return signature;
}

void GraphKernels::Fuse(Device& device, const MemoryPlan& plan) {
  const std::vector<Link> links = FindLinks(graph_);
  const ChainMaker make_chain(graph_);
  std::vector<Chain> chains;
  chains.reserve(links.size());
  for (const Link& link : links) {
    chains.push_back(
        make_chain(link, SignatureAt(link.first, plan), SignatureAt(link.second, plan)));
  }
  std::vector<std::unique_ptr<Kernel>> kernels = device.Fuse(chains);
  for (size_t i = 0; i < links.size(); ++i) {
    const bool yields = i + 1 < links.size() && links[i + 1].first == links[i].second &&
                        kernels[i + 1] != nullptr &&
                        SavedBytes(chains[i + 1]) > SavedBytes(chains[i]);
    if (kernels[i] == nullptr || yields || kernels_[links[i].first] != nullptr) continue;
    kernels_[links[i].second] = std::move(kernels[i]);
    fused_.push_back({links[i], chains[i].Whole().alignment});
  }
}

std::vector<Link> GraphKernels::links() const {
  std::vector<Link> links;
  links.reserve(fused_.size());
  for (const Fused& fused : fused_) links.push_back(fused.link);
  return links;
}

void GraphKernels::PrepareRest(Device& device, const MemoryPlan& plan) {
  std::vector<bool> is_done(kernels_.size());
  for (const auto& [link, alignment] : fused_) {
    // The links change the plan, which may have moved a value into a block.
    is_done[link.first] = is_done[link.second] =
        SignatureAt(link.first, plan).alignment >= alignment &&
        SignatureAt(link.second, plan).alignment >= alignment;
  }
  std::vector<size_t> positions;
  std::vector<Signature> signatures;
  for (size_t position = 0; position < kernels_.size(); ++position) {
    if (graph_.nodes[position].As<Op>() == nullptr || is_done[position] || plan.IsFree(position))
      continue;
    positions.push_back(position);
    signatures.push_back(SignatureAt(position, plan));
  }
  device.Anticipate(signatures);
  for (size_t i = 0; i < positions.size(); ++i) {
    try {
      kernels_[positions[i]] = device.Prepare(signatures[i]);
    } catch (const Error& error) {
      throw Error(error.kind(), fmt::format("layer '{}': {}",
                                            graph_.nodes[positions[i]].scope.layer, error.what()));
    }
  }
}

std::vector<uint64_t> GraphKernels::ScratchBytes() const {
  std::vector<uint64_t> bytes;
  bytes.reserve(kernels_.size());
  for (const auto& kernel : kernels_) bytes.push_back(kernel ? kernel->scratch_bytes() : 0);
  return bytes;
}

}  // namespace lionet
