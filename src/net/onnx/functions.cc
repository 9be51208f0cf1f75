#include "net/onnx/functions.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/fail.h"
#include "base/text.h"
#include "job/limits.h"

namespace lionet::onnx {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<NodeProto>;

// One call of a function, whose own tensors get names with a prefix.
struct Expansion {
  void Rename(std::string& name) const {
    const auto input = std::ranges::find(function.input(), name) - function.input().begin();
    const auto output = std::ranges::find(function.output(), name) - function.output().begin();
    if (input < function.input_size()) {
      name = input < call.input_size() ? call.input(static_cast<int>(input)) : "";
    } else if (output < std::min(function.output_size(), call.output_size()) &&
               !call.output(static_cast<int>(output)).empty()) {
      name = call.output(static_cast<int>(output));
    } else if (!name.empty()) {
      name = prefix + name;
    }
  }

  // The call's attribute, or else the default, or else none.
  void Resolve(AttributeProto& attribute) const {
    const std::string name = attribute.name();
    const std::string wanted = attribute.ref_attr_name();
    attribute.Clear();
    for (const auto* list : {&function.attribute_proto(), &call.attribute()}) {
      const auto found = std::ranges::find(*list, wanted, &AttributeProto::name);
      if (found == list->end()) continue;
      attribute = *found;
      attribute.set_name(name);
    }
  }

  void Adapt(Nodes& nodes) const {
    for (NodeProto& node : nodes) {
      for (std::string& name : *node.mutable_input()) Rename(name);
      for (std::string& name : *node.mutable_output()) Rename(name);
      for (AttributeProto& attribute : *node.mutable_attribute()) {
        if (!attribute.ref_attr_name().empty()) {
          Resolve(attribute);
        } else if (attribute.has_g()) {
          GraphProto& graph = *attribute.mutable_g();
          for (auto& tensor : *graph.mutable_initializer()) Rename(*tensor.mutable_name());
          for (auto& input : *graph.mutable_input()) Rename(*input.mutable_name());
          for (auto& output : *graph.mutable_output()) Rename(*output.mutable_name());
          Adapt(*graph.mutable_node());
        }
      }
    }
  }

  const FunctionProto& function;
  const NodeProto& call;
  std::string prefix;
};

class Inliner {
 public:
  explicit Inliner(const ModelProto& model) {
    for (const FunctionProto& each : model.functions()) {
      functions_[{each.domain(), each.name(), each.overload()}] = &each;
    }
  }

  void Inline(Nodes& nodes, int depth) {
    constexpr size_t kMostBytes = size_t{1} << 26;
    if (depth > kMaxNesting || bytes_ > kMostBytes) {
      throw BadInput("its functions are past the limit of {} levels, or of {} when written out",
                     kMaxNesting, FormatBytes(kMostBytes));
    }
    Nodes written;
    for (NodeProto& node : nodes) {
      const auto function = functions_.find({node.domain(), node.op_type(), node.overload()});
      if (function == functions_.end()) {
        for (AttributeProto& attribute : *node.mutable_attribute()) {
          if (attribute.has_g()) Inline(*attribute.mutable_g()->mutable_node(), depth + 1);
        }
        written.Add(std::move(node));
        continue;
      }
      Nodes body = function->second->node();
      Expansion{*function->second, node, fmt::format("call{}/", ++calls_)}.Adapt(body);
      for (const NodeProto& each : body) bytes_ += each.SpaceUsedLong();
      Inline(body, depth + 1);
      for (NodeProto& each : body) written.Add(std::move(each));
    }
    nodes.Swap(&written);
  }

 private:
  std::map<std::tuple<std::string, std::string, std::string>, const FunctionProto*> functions_;
  int calls_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

void InlineFunctions(ModelProto& model) {
  Inliner(model).Inline(*model.mutable_graph()->mutable_node(), 0);
  model.clear_functions();
}

}  // namespace lionet::onnx
