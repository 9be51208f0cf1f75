// Where an ONNX net's last layer begins, so that a new one can take its place.
#pragma once

#include <optional>
#include <string>

#include "net/onnx/model.h"

namespace lionet::onnx {

struct Head {
  // The first output, before any softmax or sigmoid that ends it.
  std::string scores;
  // What the last product with weights reads, if the scores come from one.
  std::optional<std::string> features;
};

Head FindHead(const GraphProto& graph);

// Whether the exporter has merged batch norms into the weights before them.
bool HasFoldedBatchNorm(const ModelProto& model);

}  // namespace lionet::onnx
