// Between a layer's tensors, which have a row for each sample, and a graph's inputs and outputs.
#pragma once

#include "lionet/layer.h"
#include "net/onnx/model.h"

namespace lionet::onnx {

// How a micro-batch is given to a graph: whole if its batch is free, and else in groups of that
// size.
struct Grouping {
  Grouping(const Signature& signature, int64_t samples);

  bool padded() const { return groups * batch > rows; }

  // Throws if the samples do not fit the input.
  Array AsInput(const Port& port, const Tensor& source) const;
  // `batch_axis` is the one that the graph declares, if any. An image stays channels-last.
  Tensor AsOutput(Graph& graph, const Array& output, std::optional<int> batch_axis) const;

  int64_t rows;
  int64_t batch;
  int64_t groups;
};

}  // namespace lionet::onnx
