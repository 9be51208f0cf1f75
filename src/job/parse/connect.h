// Gives a net's layers the names and sources that its file leaves unsaid.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "job/parse/blocks.h"
#include "lionet/layer.pb.h"

namespace lionet {

// A `layer` of the expanded text: the use that it stands in, and whether it is that use's heading.
struct Written {
  LayerProto* layer = nullptr;
  int use = kNoUse;
  bool is_heading = false;
};

// A layer for the net. One whose sources differ by phase has a copy for each further set of them.
struct Connected {
  LayerProto* layer = nullptr;
  std::vector<LayerProto> copies;
};

using Locate = std::function<std::string(const LayerProto&)>;

// Changes the layers in place, and returns all but the headings, in order:
//   - A layer without a name gets its type's. In a use, its name and its parameters' start with the
//     use's, and it takes the use's phases, `frozen`, `partition_dim` and `unroll_len`.
//   - A source is looked for in the layer's own use, and then in those around it. The name of a use
//     stands for its last layer.
//   - A layer without sources reads the one before it, and a loss the labels as well.
std::vector<Connected> Connect(const std::vector<Written>& written,
                               const std::vector<Expansion::Use>& uses, const Locate& where);

// Gives an inner product without `num_output`, before a loss, one output for each class or target
// of the training data, where that is known.
void SizeOutputs(NetProto& net);

}  // namespace lionet
