// A bias's gradient, and a norm's, are sums down the columns of what some Map writes or reads. Made
// on the way, they cost no pass of their own, and a term that is only summed never reaches memory.
#include <algorithm>
#include <utility>

#include "graph/passes.h"
#include "graph/passes/editor.h"
#include "graph/passes/map_merger.h"

namespace lionet {
namespace {

// The input by which a Map reads all of this memory, an element for each of its own.
std::optional<ValueId> WholeInput(const Editor& graph, const Node& node, ValueId value) {
  const op::Map* map = node.AsMap();
  if (map == nullptr || !map->expression.draws.empty()) return std::nullopt;
  const auto input = std::ranges::find_if(node.inputs, [&](ValueId candidate) {
    return graph.root(candidate) == graph.root(value) && graph.type(candidate).shape == map->shape;
  });
  return input != node.inputs.end() ? std::optional(*input) : std::nullopt;
}

// Lets the Map at `host`, with what `more` adds, replace the node at `position` too. Results that
// only that node read are no longer stored.
template <typename More>
bool MoveInto(Editor& graph, int position, int host, const More& more) {
  const Node& map = graph.node(host);
  MapMerger merger;
  merger.TakeExcept(map,
                    [&](ValueId output) { return graph.readers(output) == std::set{position}; });
  more(merger);
  std::optional<Node> merged = merger.Finish(map);
  if (!merged) return false;
  graph.Remove(position);
  graph.Replace(host, *std::move(merged));
  return true;
}

// Offers `take` the readers of a value, from position `from` on, that run before any of the node's
// own results is needed, until it takes one. Only then may it change the graph.
template <typename Take>
void OfferReaders(const Editor& graph, int position, ValueId value, int from, const Take& take) {
  const std::set<int>& readers = graph.readers(value);
  const int needed = graph.FirstReader(position);
  for (auto host = readers.lower_bound(from); host != readers.end() && *host < needed; ++host) {
    if (take(*host)) return;
  }
}

void FoldSum(Editor& graph, int position) {
  const ValueId terms = graph.node(position).inputs[0];
  const ValueId sum = graph.node(position).outputs[0];
  const int64_t columns = graph.type(sum).shape[1];
  // Sums along rows, or of many matrices, have kernels of other shapes.
  if (graph.type(sum).shape[0] > 1 || columns == 1) return;

  const Node& maker = graph.node(graph.producer(terms));
  if (maker.AsMap() != nullptr && graph.OutputIndex(terms) < maker.AsMap()->stored() &&
      MoveInto(graph, position, graph.producer(terms), [&](MapMerger& merger) {
        merger.Sum(sum, merger.Compute(maker, graph.OutputIndex(terms)), columns);
      })) {
    return;
  }
  OfferReaders(graph, position, terms, 0, [&](int host) {
    const std::optional<ValueId> input = WholeInput(graph, graph.node(host), terms);
    return input && MoveInto(graph, position, host, [&](MapMerger& merger) {
             merger.Sum(sum, merger.Load(*input), columns);
           });
  });
}

// A Map that only sums joins a later one that reads all of the same large inputs.
void JoinLaterMap(Editor& graph, int position) {
  const Node node = graph.node(position);
  std::vector<ValueId> large;
  std::ranges::copy_if(node.inputs, std::back_inserter(large), [&](ValueId input) {
    return graph.type(input).shape == node.AsMap()->shape;
  });
  if (large.empty()) return;
  OfferReaders(graph, position, large[0], position + 1, [&](int host) {
    const auto reads = [&](ValueId input) {
      return WholeInput(graph, graph.node(host), input) == input;
    };
    return std::ranges::all_of(large, reads) &&
           MoveInto(graph, position, host, [&](MapMerger& merger) { merger.TakeAll(node); });
  });
}

}  // namespace

Graph FoldSums(Graph graph) {
  Editor editor(std::move(graph));
  for (int position = 0; position < editor.end(); ++position) {
    if (editor.node(position).AsOp<op::Sum>() != nullptr) FoldSum(editor, position);
  }
  for (int position = 0; position < editor.end(); ++position) {
    const op::Map* map = editor.node(position).AsMap();
    if (map != nullptr && map->stored() == 0) JoinLaterMap(editor, position);
  }
  return std::move(editor).Finish();
}

}  // namespace lionet
