#include "formats/onnx/head.h"

#include <algorithm>
#include <map>

namespace lionet::onnx {

Head FindHead(const GraphProto& graph) {
  const std::set<std::string> squashing = {"LogSoftmax", "Sigmoid", "Softmax"};
  const std::set<std::string> passing = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze"};
  const std::set<std::string> products = {"Conv", "Gemm", "MatMul"};
  std::set<std::string> from_data;
  for (const Port& input : Signature(graph).inputs) from_data.insert(input.name);
  const auto is_data = [&](const std::string& name) { return from_data.contains(name); };
  for (const NodeProto& node : graph.node()) {
    if (std::ranges::any_of(node.input(), is_data)) {
      from_data.insert(node.output().begin(), node.output().end());
    }
  }
  Head head{graph.output(0).name(), std::nullopt};
  std::string tensor = head.scores;
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot parse the views of libstdc++ 12.
  for (auto node = graph.node().rbegin(); node != graph.node().rend(); ++node) {
    if (node->input().empty() || std::ranges::count(node->output(), tensor) == 0) continue;
    const std::string op = OpOf(*node);
    const bool reads_one = std::ranges::count_if(node->input(), is_data) == 1;
    if (products.contains(op) && reads_one && is_data(node->input(0))) {
      head.features = node->input(0);
      break;
    }
    if (op == "Add" && reads_one) {  // A bias.
      tensor = *std::ranges::find_if(node->input(), is_data);
    } else if (squashing.contains(op)) {
      tensor = head.scores = node->input(0);
    } else if (passing.contains(op)) {
      tensor = node->input(0);
    } else {
      break;
    }
  }
  return head;
}

// PyTorch's newer exporter lists the module's buffers. The older one leaves a convolution's merged
// weights and bias without their names.
bool HasFoldedBatchNorm(const ModelProto& model) {
  const GraphProto& graph = model.graph();
  std::set<std::string> stored;
  for (const TensorProto& tensor : graph.initializer()) stored.insert(tensor.name());
  const auto is_nameless = [&](const std::string& name) {
    return stored.contains(name) && (name.starts_with("onnx::Conv") ||
                                     name.find_first_not_of("0123456789") == std::string::npos);
  };
  for (const NodeProto& node : graph.node()) {
    if (OpOf(node) == "Conv" && node.input_size() == 3 && is_nameless(node.input(1)) &&
        is_nameless(node.input(2))) {
      return true;
    }
  }
  int64_t norms = 0;
  for (const Entry& entry : graph.metadata_props()) {
    const std::string& text = entry.value();
    for (size_t at = 0; (at = text.find("running_var'", at)) != std::string::npos; ++at) ++norms;
  }
  return norms > std::ranges::count(graph.node(), "BatchNormalization", &NodeProto::op_type);
}

}  // namespace lionet::onnx
