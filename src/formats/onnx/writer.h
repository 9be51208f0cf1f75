// An ONNX file under construction, in operator set 17. Tensors are known by their names.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "lionet/shape.h"

namespace lionet {
namespace onnx {
class ModelProto;
}  // namespace onnx

// A shape in which -k stands for k times the batch, on one axis at most.
using Sizes = Shape;

class OnnxWriter {
 public:
  enum Element : int64_t {
    kFloat = 1,
    kInt64 = 7,
    kBool = 9,
    kDouble = 11
  };  // As ONNX numbers them.
  using Settings = std::vector<std::pair<std::string, std::variant<int64_t, float, Shape>>>;

  explicit OnnxWriter(const std::string& title);
  ~OnnxWriter();

  // Nodes are named after the layer that they come from.
  void set_layer(std::string layer) { layer_ = std::move(layer); }

  // Each input's first axis is the batch. Inputs come before all else, so they get their names.
  std::string Input(const std::string& name, const Sizes& sizes, Element element);
  void Output(const std::string& x, const Sizes& sizes, Element element);
  void Property(const std::string& key, const std::string& value);

  // Returns the operator's last output, after `unused` others. The same call twice is one node.
  std::string Call(const std::string& op, const std::vector<std::string>& inputs,
                   const Settings& settings = {}, int unused = 0);
  std::string Cast(const std::string& x, Element to);
  std::string Reshape(const std::string& x, const Sizes& sizes);
  std::string Transpose(const std::string& x, const std::vector<int>& order);
  std::string Slice(const std::string& x, int64_t axis, int64_t start, int64_t size);
  std::string Expand(const std::string& x, const Sizes& sizes);
  // The floats 0, 1, ... along the one axis of `sizes` that is not 1.
  std::string Count(const Sizes& sizes);

  // Stored under `name`, or under a numbered form of it if that is taken.
  std::string Floats(const std::string& name, const Shape& shape, std::span<const float> numbers);
  std::string Doubles(const std::string& name, const Shape& shape, std::span<const double> numbers);
  std::string Float(float number);
  std::string Integers(const Shape& numbers);
  std::string Integer(int64_t number);

  // Throws if it is past the 2 GiB that a protobuf message can have.
  std::string Serialized() const;

 private:
  std::string Unique(const std::string& name);
  std::string Store(const std::string& name, const Shape& shape, Element element,
                    std::span<const std::byte> bytes);
  std::string StoreOnce(const Shape& shape, Element element, std::span<const std::byte> bytes);
  // int64 [axes]: `sizes` for the batch at hand.
  std::string Actual(const Sizes& sizes);

  std::unique_ptr<onnx::ModelProto> model_;
  std::string layer_;
  std::set<std::string> names_;
  std::map<std::string, int> counts_;
  std::map<std::string, std::string> known_;  // Calls and small constants, by their content.
};

}  // namespace lionet
