// What an ONNX model says without being run: its tensors, its inputs and outputs, and which of its
// nodes an output needs.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "net/onnx/array.h"
#include "net/onnx/onnx.pb.h"

namespace lionet::onnx {

using Names = std::vector<std::string>;

// For a job's facts, and back. Unpack throws if the bytes are damaged or past the limit.
inline constexpr size_t kMostPackedBytes = size_t{1} << 29;
std::string Pack(const ModelProto& model);
ModelProto Unpack(const std::string& packed);

// The value of a key among metadata, or "".
std::string Lookup(const google::protobuf::RepeatedPtrField<Entry>& entries, std::string_view key);

// The version of ONNX's own operators that the model uses.
int64_t OpsetOf(const ModelProto& model);

// These throw for a type that is no real number, such as a string.
Type TypeOf(int64_t number);
size_t BytesOf(Type type);
// Throws unless its data fills its shape.
Array ArrayOf(const TensorProto& tensor);

// In a job's facts, the initialisers that are parameters have no data.
inline bool IsParameter(const TensorProto& tensor) {
  return tensor.data_location() == TensorProto::EXTERNAL;
}

// Its op, after its domain if that is not ONNX's own.
std::string OpOf(const NodeProto& node);
// Its inputs, and those of the graphs in its attributes.
Names ReadBy(const NodeProto& node);
// The nodes that the tensors are computed by, in the graph's order.
std::vector<const NodeProto*> NodesFor(const GraphProto& graph, const Names& tensors);
Names OutputNames(const GraphProto& graph);

// One of a graph's inputs or outputs.
struct Port {
  // Without the batch axis.
  Shape SampleShape() const;
  // "3x?x?".
  std::string SampleText() const;

  std::string name;
  Type type = Type::kFloat;
  std::optional<Shape> shape;     // If the graph declares it. A free size is -1.
  std::optional<int> batch_axis;  // If it has none, the whole tensor is one sample.
};

struct Signature {
  explicit Signature(const GraphProto& graph);

  std::vector<Port> inputs;  // Without the initialisers that a graph may list among them.
  std::vector<Port> outputs;
  std::optional<int64_t> batch;  // If it is fixed.
};

}  // namespace lionet::onnx
