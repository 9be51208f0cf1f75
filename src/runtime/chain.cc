#include "runtime/chain.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "graph/passes.h"

namespace lionet {

Signature Chain::Whole() const {
  Signature whole = first;
  whole.inputs.insert(whole.inputs.end(), second.inputs.begin(), second.inputs.end());
  whole.outputs.insert(whole.outputs.end(), second.outputs.begin(), second.outputs.end());
  whole.alignment = std::gcd(first.alignment, second.alignment);
  return whole;
}

std::vector<Link> FindLinks(const Graph& graph) {
  const std::vector<ValueId> roots = graph.Roots();
  std::vector<Link> links;
  std::optional<int> before;
  for (int position = 0; position < std::ssize(graph.nodes); ++position) {
    const Node& node = graph.nodes[position];
    if (!IsWork(node)) continue;
    if (before && MayChain(graph.nodes[*before], node, roots)) links.push_back({*before, position});
    before = position;
  }
  return links;
}

ChainMaker::ChainMaker(const Graph& graph)
    : graph_(graph), roots_(graph.Roots()), last_reads_(graph.types.size()) {
  const int end = static_cast<int>(graph.nodes.size());
  for (int position = 0; position < end; ++position) {
    if (!IsWork(graph.nodes[position])) continue;
    for (const ValueId input : graph.nodes[position].inputs) last_reads_[roots_[input]] = position;
  }
  for (const Output& output : graph.outputs) last_reads_[roots_[output.value]] = end;
}

Chain ChainMaker::operator()(Link link, Signature first, Signature second) const {
  const Node& maker = graph_.nodes[link.first];
  const Node& reader = graph_.nodes[link.second];
  Chain chain{std::move(first), std::move(second)};
  for (int input = 0; input < std::ssize(reader.inputs); ++input) {
    const auto note = [&](const std::vector<ValueId>& values, std::map<int, int>& places) {
      const auto found = std::ranges::find(values, roots_[reader.inputs[input]],
                                           [&](ValueId value) { return roots_[value]; });
      if (found != values.end()) places[input] = static_cast<int>(found - values.begin());
    };
    note(maker.outputs, chain.results);
    note(maker.inputs, chain.shared);
  }
  for (int output = 0; output < std::ssize(maker.outputs); ++output) {
    if (last_reads_[maker.outputs[output]] > link.second) chain.kept.insert(output);
  }
  return chain;
}

}  // namespace lionet
