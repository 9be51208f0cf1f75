// A launch takes a GPU longer than narrowing a layer's weights does, and a net has a hundred.
#include <algorithm>
#include <map>
#include <utility>

#include "base/dtype.h"
#include "graph/passes.h"

namespace lionet {
namespace {

// A larger tensor is worth a launch, and is better made just before it is read.
constexpr uint64_t kLargestTensor = 4 << 20;
constexpr uint64_t kLargestSpan = 32 << 20;
constexpr uint64_t kWidestGap = 64 << 10;

// Bytes [begin, end) of a block, and the Maps that narrow parts of them, by position.
struct Span {
  Location begin;
  uint64_t end = 0;
  uint64_t used = 0;
  std::map<size_t, uint64_t> offsets = {};
};

std::vector<Span> FindSpans(const Graph& graph) {
  const std::vector<int> producers = graph.Producers();
  const std::vector<ValueId> roots = graph.Roots();
  std::multimap<std::pair<int, uint64_t>, size_t> casts;  // By where their inputs lie.
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    const Node& node = graph.nodes[position];
    const op::Map* map = node.AsMap();
    if (map == nullptr || map->expression.code.size() != 1 || node.inputs.size() != 1 ||
        map->expression.code[0].op != Operator::kLoad || node.outputs.size() != 1 ||
        !map->slices.empty()) {
      continue;
    }
    const TensorType& from = graph.types[node.inputs[0]];
    const TensorType& to = graph.types[node.outputs[0]];
    const auto* input = graph.nodes[producers[roots[node.inputs[0]]]].As<node::Input>();
    if (input != nullptr && from.dtype == DType::kFloat32 && IsNarrow(to.dtype) &&
        from.shape == to.shape && from.bytes() <= kLargestTensor) {
      casts.emplace(std::pair(input->location.block, input->location.offset), position);
    }
  }
  std::vector<Span> spans;
  for (const auto& [place, position] : casts) {
    const auto [block, offset] = place;
    const uint64_t end = offset + graph.types[graph.nodes[position].inputs[0]].bytes();
    if (spans.empty() || spans.back().begin.block != block ||
        offset > spans.back().end + kWidestGap || end > spans.back().begin.offset + kLargestSpan) {
      spans.push_back({{block, offset}});
    }
    spans.back().end = std::max(spans.back().end, end);
    spans.back().used += end - offset;
    spans.back().offsets[position] = offset - spans.back().begin.offset;
  }
  std::erase_if(spans, [](const Span& span) {
    return span.offsets.size() == 1 || 2 * span.used <= span.end - span.begin.offset;
  });
  return spans;
}

}  // namespace

Graph JoinCasts(const Graph& graph) {
  const std::vector<Span> spans = FindSpans(graph);
  std::vector<const Span*> span_of(graph.nodes.size());
  for (const Span& span : spans) {
    for (const auto& cast : span.offsets) span_of[cast.first] = &span;
  }
  Graph joined;
  joined.types = graph.types;
  joined.outputs = graph.outputs;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    Node node = graph.nodes[position];
    const Span* span = span_of[position];
    if (span == nullptr) joined.nodes.push_back(node);
    if (span == nullptr || position != span->offsets.begin()->first) continue;

    joined.scope = {node.scope.layer, node.scope.worker};
    const DType narrow = graph.types[node.outputs[0]].dtype;
    const Shape all = {1, static_cast<int64_t>((span->end - span->begin.offset) / sizeof(float)),
                       1};
    std::get<op::Map>(std::get<Op>(node.kind)).shape = all;
    node.inputs = {joined.AddInput({all}, span->begin).id()};
    const Value whole = joined.AddNode({node.kind, node.inputs, {}, {}}, {all, narrow});
    for (const auto& [at, offset] : span->offsets) {
      const ValueId old = graph.nodes[at].outputs[0];
      const op::Slice slice = {static_cast<int64_t>(offset / sizeof(float)),
                               graph.types[old].elements()};
      const Value part =
          joined.AddNode({slice, {whole.id()}, {}, {}}, {{1, slice.size, 1}, narrow});
      joined.nodes.push_back({node::View{}, {part.id()}, {old}, joined.scope});
    }
  }
  return Prune(std::move(joined));
}

}  // namespace lionet
