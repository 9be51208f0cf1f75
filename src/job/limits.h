// The largest job that Lionet reads. Past any of these, it is refused before more work is done.
#pragma once

#include <cstddef>

namespace lionet {

// Of a job file or a --set, and again once its blocks are written out.
inline constexpr size_t kMaxTextBytes = size_t{4} << 20;
// Levels of { }, of `use` and `if`, and of brackets in a formula.
inline constexpr int kMaxNesting = 32;
// Over all phases, with blocks written out. Uses of blocks have the same limit.
inline constexpr int kMaxLayers = 10000;
// Of the name of a layer inside blocks, with their names before it.
inline constexpr size_t kMaxNameBytes = 256;
// `unroll_len`.
inline constexpr int kMaxTimeSteps = 65536;
// Of a recurrent layer, each of whose time steps has nodes of its own.
inline constexpr int kMaxCellSteps = 4096;
// Of a net's graph, before its gradients are added.
inline constexpr size_t kMaxNodes = 1000000;

}  // namespace lionet
