// Graph-to-graph functions. Values keep their ids, and outputs keep their bits.
#pragma once

#include "graph/graph.h"

namespace lionet {

// Removes the nodes that neither an output nor another worker needs.
Graph Prune(Graph graph);

// One worker's nodes and outputs, with each edge to or from another worker made a Send or a
// Receive. Every worker keeps the order of the whole graph, so none can wait in a cycle.
Graph Cut(const Graph& whole, int worker);

// Merges chains of element-wise ops, so that their inner values never reach memory.
Graph FuseMaps(Graph graph);

}  // namespace lionet
