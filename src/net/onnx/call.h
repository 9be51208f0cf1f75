// An ONNX op is a function from a node's inputs and attributes to its outputs, registered under the
// op's name. The files ops_*.cc hold them all.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>

#include "lionet/layer.h"
#include "net/onnx/model.h"

namespace lionet::onnx {

// A named tensor of the graph, and how it came about.
struct Traced {
  bool IsFrom(std::string_view op) const { return node != nullptr && OpOf(*node) == op; }
  const Traced& operator[](size_t input) const { return *inputs.at(input); }

  Array array;
  std::string name{};
  std::optional<Arrays> sequence{};  // In place of `array`.
  const NodeProto* node = nullptr;
  std::vector<const Traced*> inputs{};  // Null for one that is left out.
};

// A batch norm's running statistic. After a step it is kept * itself + (1 - kept) * added.
struct Statistic {
  bool frozen = false;
  double kept = 1;
  std::optional<Value> added{};
};

// What the nodes of one replay share.
struct Context {
  Graph& graph;
  int64_t opset = 0;
  LayerContext* layer = nullptr;  // It gives random numbers.
  int64_t groups = 1;
  bool padded = false;  // Whether the last group has more rows than there are samples.
  bool training = false;
  bool batch_statistics = false;  // As in OnnxProto.
  std::map<std::string, Statistic> statistics{};
  std::map<int, int64_t> index_limits{};  // Of the inputs that index a table.
};

// One node, about to be computed. Every getter throws if what it asks for is required and missing.
struct Call {
  const Array& operator[](size_t input) const;
  // An empty tensor counts as left out.
  bool Has(size_t input) const;
  std::optional<Array> Optional(size_t input) const;
  Arrays All() const;
  const Arrays& Sequence(size_t input) const;
  bool Wants(int output) const {
    return output < node.output_size() && !node.output(output).empty();
  }

  const AttributeProto* Find(std::string_view name) const;
  const AttributeProto& Required(std::string_view name) const;
  int64_t Int(std::string_view name, int64_t otherwise) const;
  bool Flag(std::string_view name, bool otherwise = false) const {
    return Int(name, otherwise ? 1 : 0) != 0;
  }
  double Float(std::string_view name, double otherwise) const;
  std::string Text(std::string_view name, const char* otherwise) const;
  Shape Ints(std::string_view name, Shape otherwise = {}) const;
  // The attribute "axis", as an axis of the first input.
  int Axis(int64_t otherwise) const {
    return CheckedAxis(Int("axis", otherwise), (*this)[0].rank());
  }
  // What older opsets have as an attribute, and newer ones as a constant input.
  Shape IntsOrInput(std::string_view name, size_t input, Shape otherwise = {}) const;
  // A constant input of one element.
  double Number(size_t input) const;

  Context& context;
  const NodeProto& node;
  std::vector<const Traced*> inputs;
};

struct Rule {
  std::variant<Array (*)(const Call&), Arrays (*)(const Call&)> compute;
  // A letter for each input, as far as they matter:
  //   -  any tensor          c  must be a constant     h  only its shape or type is read
  //   w  weights             f  filters                s  a running statistic
  std::string_view uses{};
  bool gives_sequence = false;  // Its results are the entries of its one output.

  char Use(size_t input) const { return input < uses.size() ? uses[input] : '-'; }
};

// ---- What several files of ops share.

// Each once, and counted from the front.
Axes CheckedAxes(const Shape& axes, int rank);
// [1, C, 1...] for x [N, C, S...].
Array ByChannel(const Array& vector, const Array& x);
Array Softmax(Graph& graph, const Array& x, int axis);
// The entries of x along an axis that `indices`, of x's rank, names at each place.
Array TakeAlong(Array x, int axis, const Array& indices);
// The chance that a Dropout node zeroes an element in this replay.
double DropoutRatio(const Call& call);

// A node's output by one op of Lionet's, if the node ends the spelt-out form of that op.
std::optional<Array> RecognizeNorm(const Call& call);
std::optional<Array> RecognizeAttention(const Call& call);

}  // namespace lionet::onnx
