// The step before fusion, which only merges Maps that read each other directly and have one shape.
#pragma once

#include "graph/graph.h"

namespace lionet {

// Gives Maps that feed each other through reshapes a common shape, where there is one, and lets
// them read past the views. Each view that is left stands just before its first reader.
Graph AlignMaps(Graph graph);

}  // namespace lionet
