#include "net/rounds.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>

#include "base/fail.h"

namespace lionet {

std::string_view RoundOf(std::string_view layer) {
  for (size_t start = 0; start < layer.size();) {
    const size_t end = std::min(layer.find('.', start), layer.size());
    if (end > start && layer.find_first_not_of("0123456789", start) >= end) {
      return layer.substr(0, end);
    }
    start = end + 1;
  }
  return {};
}

bool HasRounds(const Job& job) {
  return std::ranges::any_of(
      job.Layers(kTrain), [](const LayerProto* layer) { return !RoundOf(layer->name()).empty(); });
}

void MarkRounds(const Job& job, size_t forward_nodes, Graph& graph) {
  if (!HasRounds(job)) {
    throw BadInput(
        "{}: `recompute` keeps the input of each round of a repeated block, and the net has none; "
        "use a block with `repeat`, or give each round's layers names such as 'stage.0.conv' and "
        "'stage.1.conv'",
        job.Where(job.proto(), "recompute"));
  }
  std::map<std::string, int> numbers;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    Scope& scope = graph.nodes[position].scope;
    scope.backward = position >= forward_nodes;
    const std::string round(RoundOf(scope.layer));
    if (!round.empty()) scope.round = numbers.try_emplace(round, numbers.size()).first->second;
  }
}

}  // namespace lionet
