// A recurrent cell cuts its inputs by time and its product by gate. As copies, those slices would
// be more kernels than all of its arithmetic.
#include <algorithm>
#include <map>
#include <utility>

#include "graph/passes.h"
#include "graph/passes/editor.h"

namespace lionet {
namespace {

bool OnlyMapsRead(const Editor& graph, ValueId slice) {
  const int64_t elements = graph.type(slice).elements();
  return std::ranges::all_of(graph.readers(slice), [&](int position) {
    const op::Map* map = position < graph.end() ? graph.node(position).AsMap() : nullptr;
    return map != nullptr && (elements == 1 || elements == ElementCount(map->shape));
  });
}

void Fold(Editor& graph, int position) {
  const Node slice = graph.node(position);
  for (const int at : std::set(graph.readers(slice.outputs[0]))) {
    Node reader = graph.node(at);
    for (int i = 0; i < std::ssize(reader.inputs); ++i) {
      if (graph.root(reader.inputs[i]) != slice.outputs[0]) continue;
      reader.inputs[i] = slice.inputs[0];
      std::get<op::Map>(std::get<Op>(reader.kind)).slices[i] = *slice.AsOp<op::Slice>();
    }
    graph.Replace(at, std::move(reader));
  }
}

}  // namespace

Graph FoldSlices(Graph graph) {
  Editor editor(std::move(graph));
  std::map<ValueId, std::vector<int>> slices;  // By what they cut.
  for (int position = 0; position < editor.end(); ++position) {
    const Node& node = editor.node(position);
    if (node.AsOp<op::Slice>() != nullptr && OnlyMapsRead(editor, node.outputs[0])) {
      slices[editor.root(node.inputs[0])].push_back(position);
    }
  }
  // The whole then lives as long as its slices would, which a few small ones are not worth.
  constexpr int64_t kNegligible = 1024;
  for (const auto& [whole, positions] : slices) {
    int64_t used = 0;
    for (const int at : positions) used += editor.type(editor.node(at).outputs[0]).elements();
    if (editor.type(whole).elements() > 2 * used + kNegligible) continue;
    for (const int at : positions) Fold(editor, at);
  }
  return std::move(editor).Finish();
}

}  // namespace lionet
