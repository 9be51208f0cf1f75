// Graph-to-graph functions. Values keep their ids. In float32, outputs keep their bits.
#pragma once

#include "graph/graph.h"

namespace lionet {

// Removes the nodes that neither an output nor another worker needs.
Graph Prune(Graph graph);

// One worker's nodes and outputs, with each edge to or from another worker made a Send or a
// Receive. Every worker keeps the order of the whole graph, so none can wait in a cycle.
Graph Cut(const Graph& whole, int worker);

// The first step of FuseMaps. Gives Maps that feed each other through reshapes a common shape,
// where there is one, and lets them read past the views. A view that is left precedes its first
// reader.
Graph AlignMaps(Graph graph);

// Merges chains of element-wise ops, so that their inner values never reach memory.
Graph FuseMaps(Graph graph);

// The rest are the last passes, which a Program runs itself, in this order.

// For 16 bits: adds zeros to the operands of large products, until each of their rows is a
// multiple of 16 bytes, and slices them off the results.
Graph PadProducts(const Graph& graph);

// Mixed precision. Gives every product operands of type `narrow`, and narrows the values between:
//  - A value from which no product follows, such as a loss or a parameter's gradient, stays wide.
//  - Any other op's result is narrow if all of its full-sized inputs are. So a sum that starts
//    wide, such as a transformer's residual stream, stays so.
//  - A value that only products read is written narrow in the first place.
// Inputs, outputs and the values that cross between workers keep their types and ids. A graph with
// no product is unchanged.
Graph NarrowTo(DType narrow, const Graph& graph);

// Makes each sum down columns part of a Map that passes over the same memory.
Graph FoldSums(Graph graph);

// Has a Map compute a cheap value again where that moves fewer bytes than loading it.
Graph Recompute(Graph graph);

// Has Maps read slices where they lie.
Graph FoldSlices(Graph graph);

}  // namespace lionet
