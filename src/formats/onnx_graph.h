// A net's graph as an ONNX graph with a free batch. It is the ops that are translated, so every
// layer, a user's own too, is exported with no code of its own.
#pragma once

#include <span>

#include "formats/onnx_writer.h"
#include "net/net.h"

namespace lionet {

// Graphs have static shapes, so `net` and `twin` are one net for two sizes of batch: what differs
// between them is what follows the batch. Each is pruned to one output, with the batch first, and
// reads one input. `values` is block 0 of `table`. Throws, naming the layer, on what has no ONNX
// form.
void WriteOnnxGraph(const Job& job, const Net& net, const Net& twin, const ParameterTable& table,
                    std::span<const float> values, OnnxWriter& writer);

}  // namespace lionet
