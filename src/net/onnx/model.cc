#include "net/onnx/model.h"

#include <google/protobuf/io/gzip_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "job/excerpt.h"

namespace lionet::onnx {
namespace {

namespace io = google::protobuf::io;

// Calls `use` with one element of the type, as a file holds it.
template <typename Use>
auto VisitType(Type type, const Use& use) {
  // clang-format off
  switch (type) {
    case Type::kFloat: return use(float{});
    case Type::kDouble: return use(double{});
    case Type::kFloat16: return use(Float16{});
    case Type::kBfloat16: return use(Bfloat16{});
    case Type::kBool:
    case Type::kUint8: return use(uint8_t{});
    case Type::kUint16: return use(uint16_t{});
    case Type::kUint32: return use(uint32_t{});
    case Type::kUint64: return use(uint64_t{});
    case Type::kInt8: return use(int8_t{});
    case Type::kInt16: return use(int16_t{});
    case Type::kInt32: return use(int32_t{});
    case Type::kInt64: return use(int64_t{});
    default:
      throw BadInput("it has a tensor of ONNX's type {}, and Lionet computes only with floats of "
                     "16 to 64 bits, integers and booleans", static_cast<int>(type));
  }
  // clang-format on
}

template <typename T>
Numbers Decoded(const TensorProto& tensor) {
  Numbers numbers;
  const auto add = [&](const void* bytes) {
    T number;
    std::memcpy(&number, bytes, sizeof(T));
    numbers.push_back(static_cast<std::conditional_t<std::is_class_v<T>, float, double>>(number));
  };
  const std::string& raw = tensor.raw_data();
  for (size_t at = 0; at + sizeof(T) <= raw.size(); at += sizeof(T)) add(&raw[at]);
  // A narrow number has the low bytes of its entry.
  const auto add_all = [&](const auto& field) {
    if constexpr (sizeof(field[0]) >= sizeof(T)) {
      for (const auto& entry : field) add(&entry);
    }
  };
  add_all(tensor.float_data());
  add_all(tensor.double_data());
  add_all(tensor.int32_data());
  add_all(tensor.int64_data());
  add_all(tensor.uint64_data());
  return numbers;
}

bool NamesBatch(std::string symbol) {
  for (char& letter : symbol) letter = static_cast<char>(letter | ' ');
  return symbol.find("batch") != std::string::npos || symbol == "n" || symbol == "b";
}

const auto& AxesOf(const ValueInfoProto& info) { return info.type().tensor_type().shape().dim(); }

// Its batch axis is as yet only one that is named so.
Port PortOf(const ValueInfoProto& info) {
  const auto& tensor = info.type().tensor_type();
  Port port{info.name(), static_cast<Type>(tensor.elem_type()), std::nullopt, std::nullopt};
  if (!tensor.has_shape()) return port;
  Shape& shape = port.shape.emplace();
  for (const auto& dim : AxesOf(info)) {
    if (!port.batch_axis && NamesBatch(dim.dim_param())) port.batch_axis = shape.size();
    shape.push_back(dim.dim_value() > 0 ? dim.dim_value() : -1);
  }
  return port;
}

// The first axis of that size, where -1 is any free one. A port of any shape has its batch first.
std::optional<int> AxisOfSize(const Port& port, int64_t size) {
  if (!port.shape) return 0;
  const auto found = std::ranges::find(*port.shape, size);
  if (found == port.shape->end()) return std::nullopt;
  return static_cast<int>(found - port.shape->begin());
}

// The size of the input's batch axis, or -1 if it is free. That axis is the first, unless the
// output shows otherwise, as it does for time steps before the batch. Nothing if there is no such
// axis.
std::optional<int64_t> BatchOf(const Port& input, const Port& output) {
  if (!input.shape) return -1;
  if (input.batch_axis) return input.shape->at(*input.batch_axis);
  if (input.shape->empty()) return std::nullopt;
  const int64_t first = input.shape->front();
  if (first <= 1 || AxisOfSize(output, first) || output.shape->empty()) return first;
  const int64_t other = output.shape->front();
  if (AxisOfSize(input, other)) return other;
  return other == -1 ? std::optional(first) : std::nullopt;
}

}  // namespace

std::string Pack(const ModelProto& model) {
  std::string packed;
  io::StringOutputStream stream(&packed);
  io::GzipOutputStream deflating(&stream);
  model.SerializeToZeroCopyStream(&deflating);
  deflating.Close();
  return packed;
}

ModelProto Unpack(const std::string& packed) {
  io::ArrayInputStream stream(packed.data(), static_cast<int>(packed.size()));
  io::GzipInputStream inflating(&stream);
  io::CodedInputStream coded(&inflating);
  coded.SetTotalBytesLimit(kMostPackedBytes);
  ModelProto model;
  if (!model.ParseFromCodedStream(&coded) || !model.has_graph()) {
    throw BadInput("the job has no sound graph of its ONNX file");
  }
  return model;
}

std::string Lookup(const google::protobuf::RepeatedPtrField<Entry>& entries, std::string_view key) {
  const auto found = std::ranges::find(entries, key, &Entry::key);
  return found == entries.end() ? "" : found->value();
}

int64_t OpsetOf(const ModelProto& model) {
  for (const auto& set : model.opset_import()) {
    if (set.domain().empty() || set.domain() == "ai.onnx") return set.version();
  }
  return 0;
}

Type TypeOf(int64_t number) {
  const auto type = static_cast<Type>(std::clamp<int64_t>(number, 0, 1000));
  BytesOf(type);
  return type;
}

size_t BytesOf(Type type) {
  return VisitType(type, [](auto element) { return sizeof(element); });
}

Array ArrayOf(const TensorProto& tensor) {
  const Type type = TypeOf(tensor.data_type());
  return {type, {tensor.dims().begin(), tensor.dims().end()}, VisitType(type, [&](auto element) {
            return Decoded<decltype(element)>(tensor);
          })};
}

std::string OpOf(const NodeProto& node) {
  const bool is_standard = node.domain().empty() || node.domain() == "ai.onnx";
  return is_standard ? node.op_type() : node.domain() + "." + node.op_type();
}

Names ReadBy(const NodeProto& node) {
  Names names(node.input().begin(), node.input().end());
  for (const AttributeProto& attribute : node.attribute()) {
    for (const NodeProto& inner : attribute.g().node()) {
      std::ranges::move(ReadBy(inner), std::back_inserter(names));
    }
    std::ranges::move(OutputNames(attribute.g()), std::back_inserter(names));
  }
  std::erase(names, "");
  return names;
}

std::vector<const NodeProto*> NodesFor(const GraphProto& graph, const Names& tensors) {
  std::set<std::string> needed(tensors.begin(), tensors.end());
  std::vector<const NodeProto*> nodes;
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot parse the views of libstdc++ 12.
  for (auto node = graph.node().rbegin(); node != graph.node().rend(); ++node) {
    const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
    if (std::ranges::none_of(node->output(), is_needed)) continue;
    nodes.push_back(&*node);
    for (const std::string& name : ReadBy(*node)) needed.insert(name);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

Names OutputNames(const GraphProto& graph) {
  Names names;
  for (const ValueInfoProto& output : graph.output()) names.push_back(output.name());
  return names;
}

Shape Port::SampleShape() const {
  Shape sample = shape.value_or(Shape());
  if (shape && batch_axis) sample.erase(sample.begin() + *batch_axis);
  return sample;
}

std::string Port::SampleText() const {
  Names sizes;
  for (const int64_t size : SampleShape()) sizes.push_back(size < 0 ? "?" : std::to_string(size));
  return sizes.empty() ? "1" : Excerpt(Join(sizes, "x"));
}

Signature::Signature(const GraphProto& graph) {
  std::set<std::string> initializers;
  for (const TensorProto& tensor : graph.initializer()) initializers.insert(tensor.name());
  for (const ValueInfoProto& input : graph.input()) {
    if (!initializers.contains(input.name())) inputs.push_back(PortOf(input));
  }
  for (const ValueInfoProto& output : graph.output()) outputs.push_back(PortOf(output));
  if (inputs.empty() || outputs.empty()) throw BadInput("its graph lacks an input or an output");

  const std::optional<int64_t> size = BatchOf(inputs[0], outputs[0]);
  if (size != -1) batch = size.value_or(1);
  for (Port& input : inputs) {
    if (!input.batch_axis && size) input.batch_axis = AxisOfSize(input, *size);
    if (input.batch_axis) continue;
    if (batch > 1) {
      throw BadInput("its batch is fixed at {}, which its input '{}' has no axis for", *batch,
                     Excerpt(input.name));
    }
    batch = 1;  // The graph then runs for each sample, with that sample's own such input.
  }
  if (size != -1 || !inputs[0].shape) return;
  // An output's size may equal the batch by chance, so its axis is the one that shares the name.
  const auto first = std::ranges::find(graph.input(), inputs[0].name, &ValueInfoProto::name);
  const std::string& symbol = AxesOf(*first)[inputs[0].batch_axis.value_or(0)].dim_param();
  for (int i = 0; i < graph.output_size(); ++i) {
    const auto& axes = AxesOf(graph.output(i));
    const auto named = std::ranges::find(axes, symbol, &ValueInfoProto::Dimension::dim_param);
    Port& output = outputs[i];
    if (!symbol.empty() && named != axes.end()) output.batch_axis = named - axes.begin();
    if (!output.batch_axis && output.shape && std::ranges::count(*output.shape, -1) == 1) {
      output.batch_axis = AxisOfSize(output, -1);
    }
  }
}

}  // namespace lionet::onnx
