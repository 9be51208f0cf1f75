// A net's graph as an ONNX graph with a free batch. It is the ops that are translated, so every
// layer, a user's own too, is exported with no code of its own.
#pragma once

#include <span>

#include "formats/onnx/values.h"
#include "net/net.h"

namespace lionet {

// Graphs have static shapes, so `net` and `twin` are one net for two sizes of batch: what differs
// between them is what follows the batch. Each is pruned to one output, with the batch first.
// `values` is block 0 of `table`. An input is named as its layer is, or "input" if it is the only
// one. Returns the tensor of the output, which is left to declare. Throws, naming the layer, on
// what has no ONNX form.
Held WriteOnnxGraph(const Job& job, const Net& net, const Net& twin, const ParameterTable& table,
                    std::span<const float> values, OnnxWriter& writer);

}  // namespace lionet
