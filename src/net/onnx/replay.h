// Runs an ONNX graph's nodes on Arrays, which adds its ops to a graph of Lionet's.
#pragma once

#include <map>
#include <string>

#include "net/onnx/call.h"

namespace lionet::onnx {

using NamedArrays = std::map<std::string, Array>;

// `given` has the graph's inputs and parameters. Only what `outputs` need is computed. If any of
// those nodes cannot be, one error lists them all.
Arrays Replay(Context& context, const GraphProto& graph, const NamedArrays& given,
              const Names& outputs);

// The names of the ops that can be replayed.
Names KnownOps();

// How the nodes use each tensor, directly or through nodes that only rearrange it: letters of
// Rule::uses. A tensor from which a required constant is computed has a 'c' too.
std::map<std::string, std::string> UsesOf(const GraphProto& graph);

}  // namespace lionet::onnx
