// Which ONNX tensor holds each value of a graph. Lionet's images are channels-last and ONNX's are
// channels-first, and Lionet reshapes around most ops. So a value stays in the form in which it was
// made until an op asks for another, and a chain of convolutions has no Transpose or Reshape.
#pragma once

#include <map>
#include <span>
#include <string>
#include <tuple>

#include "formats/onnx/writer.h"
#include "graph/graph.h"

namespace lionet {

// A value's elements, whatever its shape.
struct Held {
  std::string name;
  Sizes sizes{};        // Of the ONNX tensor.
  bool planar = false;  // The tensor is [N, C, S...], and the value's order is N, S..., C.
  bool integer = false;
  int64_t limit = 0;  // If above 0, the integers lie in [0, limit).
  // Of a parameter or constant, which is stored only in the forms that are asked for.
  std::span<const float> numbers{};
};

// Between [N, S..., C] and [N, C, S...].
Sizes ChannelsFirstSizes(Sizes sizes);
Sizes ChannelsLastSizes(Sizes sizes);

class OnnxValues {
 public:
  explicit OnnxValues(OnnxWriter& writer) : writer_(writer) {}

  OnnxWriter& writer() const { return writer_; }

  void Declare(ValueId value, Sizes sizes) { sizes_[value] = std::move(sizes); }
  const Sizes& sizes(ValueId value) const { return sizes_.at(value); }

  void Hold(ValueId value, Held held) { held_[value] = std::move(held); }
  // Throws if the op that gives the value has no such output in ONNX.
  const Held& held(ValueId value) const;

  // The value's elements, in order, as a tensor of `sizes`; by default its own.
  std::string Plain(ValueId value, const Sizes& sizes);
  std::string Plain(ValueId value) { return Plain(value, sizes(value)); }
  // The value, seen as images of `sizes` [N, S..., C], as a tensor [N, C, S...].
  std::string Planar(ValueId value, const Sizes& sizes);
  std::string Planar(ValueId value) { return Planar(value, sizes(value)); }
  // `x`, which Plain or Planar gave for the value, as floats.
  std::string AsFloats(ValueId value, const std::string& x);

 private:
  std::string Stored(const Held& constant, const Shape& shape, bool planar);

  OnnxWriter& writer_;
  std::map<ValueId, Sizes> sizes_;
  std::map<ValueId, Held> held_;
  std::map<std::tuple<const float*, Shape, bool>, std::string> stored_;
};

// Adds the ONNX form of a node's op, and holds its output. Throws, with the reason, if it has none.
// The start of a Slice is given as its sizes are.
void TranslateOp(const Op& op, const Node& node, OnnxValues& values);

}  // namespace lionet
