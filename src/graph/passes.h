// Graph-to-graph functions. Values keep their ids. In float32, outputs keep their bits.
#pragma once

#include "graph/graph.h"

namespace lionet {

// Removes the nodes that neither an output nor another worker needs.
Graph Prune(Graph graph);

// One worker's nodes and outputs, with each edge to or from another worker made a Send or a
// Receive. Every worker keeps the order of the whole graph, so none can wait in a cycle.
Graph Cut(const Graph& whole, int worker);

// Keeps one of each worker's equal constants, such as the tables that every rotary layer adds.
Graph MergeConstants(Graph graph);

// Computes a loss's scores, and all else of their size, for some rows at a time, where they have
// more than `most` elements: each chunk goes forward and backward before the next one starts. The
// gradients of what all rows share are summed chunk by chunk, which changes their last bits. Each
// chunk reads and writes those sums, so it may have twice as many scores as the largest has
// numbers.
inline constexpr int64_t kMostScores = int64_t{1} << 27;
Graph ChunkScores(Graph graph, int64_t most = kMostScores);

// For bfloat16 on a GPU. Where a batch norm follows a pointwise convolution to many more channels,
// with a result of at least `least` elements, takes its statistics and its gradient from the
// convolution's input. That result is then not stored, and its gradient not made. It changes the
// last bits. float16 lacks the range for its matrices.
inline constexpr int64_t kLeastFactored = int64_t{1} << 25;
Graph FactorBatchNorms(const Graph& graph, int64_t least = kLeastFactored);

// Makes one copy of several that follow each other: slices, joins, transpositions, picks of entries
// and sums of parts that are padded with zeros. A -0 that such a sum would have made 0 stays -0.
Graph ComposeMoves(const Graph& graph);

// The first step of FuseMaps. Gives Maps that feed each other through reshapes a common shape,
// where there is one, and lets them read past the views. A view that is left precedes its first
// reader.
Graph AlignMaps(Graph graph);

// Merges chains of element-wise ops, so that their inner values never reach memory.
Graph FuseMaps(Graph graph);

// The rest are the last passes, which a Program runs itself, in this order.

// Gives each `packed` Input the type that it has in memory, and puts a Widen just before each of
// its readers, so that no two wide copies need live together. A reader needs none if it takes that
// type anyway: a Gather does any of 16 bits, and a product does `product_type`. If the back end
// `mixes` types, a product of few rows also takes a b of bfloat16: a Widen would take longer than
// it.
Graph WidenInputs(const Graph& graph, DType product_type, bool mixes);

// For 16 bits: adds zeros to the operands of large products, until each of their rows is a
// multiple of 16 bytes, and slices them off the results.
Graph PadProducts(const Graph& graph);

// Mixed precision. Gives every product operands of type `narrow`, and narrows the values between:
//  - A value from which no product follows, such as a loss or a parameter's gradient, stays wide.
//    So does a^T b over kLongSum times as many rows as either has columns: a statistic of the
//    batch.
//  - Any other op's result is narrow if all of its full-sized inputs are. So a sum that starts
//    wide, such as a transformer's residual stream, stays so. One that starts from a table that is
//    frozen in that very type is narrow, as it is in the published model.
//  - A value that only products read is written narrow in the first place.
//  - float16 ends at 65,504. So there a Map's result stays wide if a layer norm reads it, such as a
//    residual stream, or if it comes of a constant near or past that limit, as masked scores do.
// Inputs, outputs and the values that cross between workers keep their types and ids. A graph with
// no product is unchanged.
inline constexpr int64_t kLongSum = 8;
Graph NarrowTo(DType narrow, const Graph& graph);

// Narrows small inputs that lie side by side, such as a net's weights, in one Map. Each is then a
// slice of its result, which the memory plan needs no copy for.
Graph JoinCasts(const Graph& graph);

// Makes each sum down columns part of a Map that passes over the same memory.
Graph FoldSums(Graph graph);

// For 16 bits: has a product add to its result what a Map would, so that the Map moves fewer bytes,
// or none.
Graph FoldAddends(const Graph& graph);

// Joins a Map to an earlier one that reads or writes the same memory, where that holds no more.
Graph HoistMaps(Graph graph);

// Has a Map compute a cheap value again where that moves fewer bytes than loading it.
Graph InlineCheapValues(Graph graph);

// Before a wide product, does not keep an activation for the backward pass, if the Map of its
// gradient can write it again.
Graph RemakeActivations(const Graph& graph);

// Has Maps read slices where they lie.
Graph FoldSlices(Graph graph);

// Whether the node is an op, or a transfer between workers.
bool IsWork(const Node& node);
// Whether some back end has one kernel for the two, and they touch the same tensor: see
// runtime/chain.h. `roots` are the graph's.
bool MayChain(const Node& first, const Node& second, const std::vector<ValueId>& roots);
// Moves an op down to a nearby one that it may be chained to.
Graph ChainOps(Graph graph);

// Activation checkpointing, of the nodes whose scope has a `round`. Where the backward pass reads a
// value that the forward pass needs only within its round, it gets a copy of the nodes that make
// it. As the last pass, it copies the very ops, so no bit changes unless a back end chains them.
Graph RecomputeRounds(const Graph& graph);

}  // namespace lionet
