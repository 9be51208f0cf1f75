// What PyTorch's exporters leave in an ONNX file about the module that it came from.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "net/onnx/model.h"
#include "store/tensor_source.h"

namespace lionet::onnx {

// What torch.export records: the module's parameters, and what each folded tensor was made of.
class TorchRecord {
 public:
  explicit TorchRecord(const GraphProto& graph);

  bool empty() const { return learns_.empty(); }
  // Nothing for a tensor that it does not know.
  std::optional<bool> Learns(const std::string& name) const;
  // The parameters and buffers among the arguments of the PyTorch op that the node is part of.
  Names Arguments(const NodeProto& node) const;

 private:
  std::map<std::string, bool> learns_;
  std::map<std::string, std::string> targets_;  // The module's names, by those of its trace.
};

// An exporter stores equal tensors once, such as a new net's biases, though they must part as they
// train. This gives each an initialiser of its own again.
void UntieMergedTensors(ModelProto& model, FileTensors& tensors);

}  // namespace lionet::onnx
