#include "formats/onnx/writer.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/fail.h"
#include "base/text.h"
#include "net/onnx/onnx.pb.h"

namespace lionet {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's arrays are little-endian");

constexpr const char* kOutputName = "output";

void Describe(onnx::ValueInfoProto& port, const std::string& name, const Sizes& sizes,
              OnnxWriter::Element element) {
  port.set_name(name);
  auto& dense = *port.mutable_type()->mutable_tensor_type();
  dense.set_elem_type(static_cast<int32_t>(element));
  for (const int64_t size : sizes) {
    auto& axis = *dense.mutable_shape()->add_dim();
    size < 0 ? axis.set_dim_param("batch") : axis.set_dim_value(size);
  }
}

}  // namespace

OnnxWriter::OnnxWriter(const std::string& title)
    : model_(std::make_unique<onnx::ModelProto>()), names_{kOutputName} {
  model_->set_ir_version(8);
  model_->set_producer_name("lionet");
  auto& operators = *model_->add_opset_import();
  operators.set_domain("");
  operators.set_version(17);
  model_->mutable_graph()->set_name(title);
}

OnnxWriter::~OnnxWriter() = default;

std::string OnnxWriter::Input(const std::string& name, const Sizes& sizes, Element element) {
  std::string unique = Unique(name);
  Describe(*model_->mutable_graph()->add_input(), unique, sizes, element);
  return unique;
}

void OnnxWriter::Output(const std::string& x, const Sizes& sizes, Element element) {
  Describe(*model_->mutable_graph()->add_output(), kOutputName, sizes, element);
  onnx::NodeProto& call = *model_->mutable_graph()->add_node();
  call.set_op_type("Identity");
  call.add_input(x);
  call.add_output(kOutputName);
}

void OnnxWriter::Property(const std::string& key, const std::string& value) {
  onnx::Entry& property = *model_->add_metadata_props();
  property.set_key(key);
  property.set_value(value);
}

std::string OnnxWriter::Call(const std::string& op, const std::vector<std::string>& inputs,
                             const Settings& settings, int unused) {
  onnx::NodeProto call;
  call.set_op_type(op);
  for (const std::string& input : inputs) call.add_input(input);
  for (const auto& [name, value] : settings) {
    onnx::AttributeProto& setting = *call.add_attribute();
    setting.set_name(name);
    if (const auto* whole = std::get_if<int64_t>(&value)) {
      setting.set_type(onnx::AttributeProto::INT);
      setting.set_i(*whole);
    } else if (const auto* real = std::get_if<float>(&value)) {
      setting.set_type(onnx::AttributeProto::FLOAT);
      setting.set_f(*real);
    } else {
      setting.set_type(onnx::AttributeProto::INTS);
      for (const int64_t one : std::get<Shape>(value)) setting.add_ints(one);
    }
  }
  std::string& output = known_[call.SerializeAsString()];
  if (!output.empty()) return output;
  output = Unique(layer_ + "/" + op);
  call.set_name(output);
  for (int i = 0; i < unused; ++i) call.add_output(Unique(output + "/unused"));
  call.add_output(output);
  *model_->mutable_graph()->add_node() = std::move(call);
  return output;
}

std::string OnnxWriter::Cast(const std::string& x, Element to) {
  return Call("Cast", {x}, {{"to", int64_t{to}}});
}

std::string OnnxWriter::Reshape(const std::string& x, const Sizes& sizes) {
  Shape open = sizes;
  for (int64_t& size : open) size = std::max<int64_t>(size, -1);
  return Call("Reshape", {x, Integers(open)});
}

std::string OnnxWriter::Transpose(const std::string& x, const std::vector<int>& order) {
  return Call("Transpose", {x}, {{"perm", Shape(order.begin(), order.end())}});
}

std::string OnnxWriter::Slice(const std::string& x, int64_t axis, int64_t start, int64_t size) {
  return Call("Slice", {x, Integers({start}), Integers({start + size}), Integers({axis})});
}

std::string OnnxWriter::Expand(const std::string& x, const Sizes& sizes) {
  return Call("Expand", {x, Actual(sizes)});
}

std::string OnnxWriter::Count(const Sizes& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  const std::string end = count > 0 ? Integer(count) : Reshape(Actual({count}), {});
  return Reshape(Cast(Call("Range", {Integer(0), end, Integer(1)}), kFloat), sizes);
}

std::string OnnxWriter::Actual(const Sizes& sizes) {
  Shape fixed;
  Shape per_sample;
  for (const int64_t size : sizes) {
    fixed.push_back(std::max<int64_t>(size, 0));
    per_sample.push_back(std::max<int64_t>(-size, 0));
  }
  if (fixed == sizes) return Integers(sizes);
  const std::string batch = Call("Shape", {model_->graph().input(0).name()}, {{"end", int64_t{1}}});
  return Call("Add", {Call("Mul", {batch, Integers(per_sample)}), Integers(fixed)});
}

std::string OnnxWriter::Floats(const std::string& name, const Shape& shape,
                               std::span<const float> numbers) {
  return Store(name, shape, kFloat, std::as_bytes(numbers));
}

std::string OnnxWriter::Doubles(const std::string& name, const Shape& shape,
                                std::span<const double> numbers) {
  return Store(name, shape, kDouble, std::as_bytes(numbers));
}

std::string OnnxWriter::Float(float number) {
  return StoreOnce({}, kFloat, std::as_bytes(std::span(&number, 1)));
}

std::string OnnxWriter::Integers(const Shape& numbers) {
  return StoreOnce({std::ssize(numbers)}, kInt64, std::as_bytes(std::span(numbers)));
}

std::string OnnxWriter::Integer(int64_t number) {
  return StoreOnce({}, kInt64, std::as_bytes(std::span(&number, 1)));
}

std::string OnnxWriter::Unique(const std::string& name) {
  for (int& count = counts_[name];;) {
    std::string numbered = ++count == 1 ? name : fmt::format("{}_{}", name, count);
    if (names_.insert(numbered).second) return numbered;
  }
}

std::string OnnxWriter::Store(const std::string& name, const Shape& shape, Element element,
                              std::span<const std::byte> bytes) {
  onnx::TensorProto& array = *model_->mutable_graph()->add_initializer();
  array.set_name(Unique(name));
  array.set_data_type(static_cast<int32_t>(element));
  for (const int64_t size : shape) array.add_dims(size);
  std::string& data = *array.mutable_raw_data();
  if (!bytes.empty()) data.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return array.name();
}

std::string OnnxWriter::StoreOnce(const Shape& shape, Element element,
                                  std::span<const std::byte> bytes) {
  std::string key = fmt::format("{} {} ", int64_t{element}, shape.size());
  for (const std::byte byte : bytes) key += static_cast<char>(byte);
  std::string& name = known_[key];
  if (name.empty()) name = Store("constant", shape, element, bytes);
  return name;
}

std::string OnnxWriter::Serialized() const {
  if (const size_t bytes = model_->ByteSizeLong(); bytes > std::numeric_limits<int32_t>::max()) {
    throw BadInput("the model takes {}, past an ONNX file's limit of 2 GiB; export .safetensors",
                   FormatBytes(bytes));
  }
  return model_->SerializeAsString();
}

}  // namespace lionet
