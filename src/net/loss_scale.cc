#include "net/loss_scale.h"

namespace lionet {
namespace {

constexpr float kStepsToDouble = 2000;
// A gradient of 0 never overflows, and would let the scale grow until it did so itself.
constexpr float kLargestLossScale = 0x1p32F;

}  // namespace

std::vector<Term> ScaledObjective(Graph& graph, const std::vector<Term>& objective,
                                  const std::function<Value()>& read_state) {
  const std::vector<int> producers = graph.Producers();
  std::vector<Term> scaled;
  scaled.reserve(objective.size());
  for (const Term& term : objective) {
    graph.scope = graph.nodes[producers[term.value]].scope;
    const Value scale = Slice(read_state(), 0, 0, 1);
    scaled.push_back({(Value(graph, term.value) * scale).id(), term.weight});
  }
  return scaled;
}

Value NextLossScale(Value state, Value applied) {
  const Value scale = Slice(state, 0, 0, 1);
  const Value good_steps = (Slice(state, 0, 1, 1) + 1) * applied;
  const Value doubles = Greater(good_steps, kStepsToDouble - 1);
  const Value factor = Select(applied, 1 + doubles, 0.5F);
  return Concat({Min(scale * factor, kLargestLossScale), Select(doubles, 0, good_steps)}, 0);
}

}  // namespace lionet
