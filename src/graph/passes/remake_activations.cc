// An activation is kept from the forward pass for one product alone, the gradient of the next
// layer's weights. The Map of the activation's own gradient runs at about that time, and reads all
// that it takes to make the activation again. That costs one more write, which is little beside the
// products of a wide layer, and saves a large share of a transformer's memory for the batch.
#include <algorithm>
#include <map>
#include <utility>

#include "graph/passes.h"
#include "graph/passes/editor.h"
#include "graph/passes/map_merger.h"

namespace lionet {
namespace {

// A GPU does some 200 operations while it writes a byte, and a step has two or three such products.
constexpr uint64_t kLeastFlopsAByte = 2000;

// A Map that also writes a copy of `value`, and the readers of that value that wait for it.
struct Remake {
  Node map;
  ValueId value = 0;
  ValueId copy = 0;
  std::vector<int> readers;
};

class Remaker {
 public:
  explicit Remaker(const Graph& graph) : old_(graph) {
    new_.types = graph.types;
    new_.outputs = graph.outputs;
  }

  Graph Run() {
    for (int position = 0; position < old_.end(); ++position) {
      if (waiting_.contains(position)) continue;
      const auto remake = remakes_.find(position);
      if (remake != remakes_.end()) {
        Add(remake->second);
        continue;
      }
      const Node& node = new_.nodes.emplace_back(old_.node(position));
      if (node.AsMap() != nullptr && node.AsMap()->sums == 0 && node.outputs.size() == 1)
        Plan(node);
    }
    // This puts the views of each product that has moved after it again.
    return Editor(std::move(new_)).Finish();
  }

 private:
  bool FeedsWideProduct(ValueId value) const {
    return std::ranges::any_of(old_.readers(value), [&](int position) {
      if (position == old_.end() || old_.node(position).AsOp<op::MatMul>() == nullptr) return false;
      const Node& product = old_.node(position);
      const uint64_t flops = Flops(*product.As<Op>(), new_.Types(product.inputs));
      return flops >= kLeastFlopsAByte * old_.type(value).bytes();
    });
  }

  void Plan(const Node& maker) {
    const ValueId value = maker.outputs[0];
    const std::set<int>& readers = old_.readers(value);
    if (maker.inputs.empty() || !FeedsWideProduct(value)) return;
    const int host = *old_.readers(maker.inputs[0]).rbegin();
    if (host == old_.end() || host < *readers.rbegin() || remakes_.contains(host)) return;
    const Node& map = old_.node(host);
    const auto is_read = [&](ValueId input) { return std::ranges::count(map.inputs, input) > 0; };
    if (map.AsMap() == nullptr || map.AsMap()->shape != maker.AsMap()->shape ||
        map.AsMap()->sums > 0 || !std::ranges::all_of(maker.inputs, is_read) ||
        AddedCost(map, maker, 0) > kCostOfMoving) {
      return;
    }
    // Those that can wait are nearer to the Map than to the last reader that cannot.
    auto late = readers.end();
    while (late != readers.begin() && CanWait(*std::prev(late), host)) --late;
    if (late == readers.end() || late == readers.begin() || host - *late > *late - *std::prev(late))
      return;

    Node again = maker;
    again.outputs = {static_cast<ValueId>(new_.types.size())};
    MapMerger merger;
    merger.TakeAll(map);
    merger.TakeAll(again);
    std::optional<Node> merged = merger.Finish(map);
    if (!merged) return;
    new_.types.push_back(old_.type(value));
    remakes_[host] = {*std::move(merged), value, again.outputs[0], {late, readers.end()}};
    waiting_.insert(late, readers.end());
  }

  bool CanWait(int position, int host) const {
    return old_.node(position).AsOp<op::MatMul>() != nullptr && !waiting_.contains(position) &&
           old_.FirstReader(position) > host;
  }

  void Add(const Remake& remake) {
    new_.nodes.push_back(remake.map);
    for (const int position : remake.readers) {
      Node product = old_.node(position);
      for (ValueId& input : product.inputs) {
        if (old_.root(input) != remake.value) continue;
        input = Reshape(Value(new_, remake.copy), old_.type(input).shape).id();
      }
      new_.nodes.push_back(std::move(product));
    }
  }

  const Editor old_;
  Graph new_;
  std::map<int, Remake> remakes_;  // By the Map's position.
  std::set<int> waiting_;
};

}  // namespace

Graph RemakeActivations(const Graph& graph) { return Remaker(graph).Run(); }

}  // namespace lionet
