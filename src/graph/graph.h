// A computation with static shapes: nodes in the order in which they run, and the values between.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/op.h"
#include "lionet/value.h"

namespace lionet {

using ValueId = int;

// A place in memory that outlives a run. Whoever runs the graph gives each block number a buffer.
struct Location {
  int block = 0;
  uint64_t offset = 0;
};

// The nodes that are no work for a back end.
namespace node {

struct Input {
  Location location;
  // If set, memory holds the floats in this narrower type: see WidenInputs in graph/passes.h.
  std::optional<DType> packed = std::nullopt;
};

struct Constant {
  std::vector<float> numbers;  // Converted to the type of its value.
};

// Its input's memory under another shape.
struct View {
  float gradient_factor = 1;
};

// The two ends of an edge between workers. The value's id, the same on both, names the message.
struct Send {
  int to = 0;
};
struct Receive {
  int from = 0;
};

}  // namespace node

// Where a node comes from and where it runs. A gradient's nodes have the scope of what they derive.
struct Scope {
  std::string layer;
  int worker = 0;
  // For RecomputeRounds in graph/passes.h: the round of a repeated block that the layer is in, if
  // its values are to be computed again, and whether the node belongs to the backward pass.
  std::optional<int> round = std::nullopt;
  bool backward = false;
};

struct Node {
  std::variant<Op, node::Input, node::Constant, node::View, node::Send, node::Receive> kind;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Scope scope;

  template <typename Kind>
  const Kind* As() const {
    return std::get_if<Kind>(&kind);
  }
  template <typename Kind>
  const Kind* AsOp() const {
    return std::get_if<Kind>(As<Op>());
  }
  const op::Map* AsMap() const { return AsOp<op::Map>(); }
};

// A value that a run leaves in memory. It may overwrite an Input, which is read as it was before.
struct Output {
  ValueId value = 0;
  Location location;
};

class Graph {
 public:
  Value AddInput(TensorType type, Location location);
  std::vector<Value> AddOp(Op op, const std::vector<Value>& inputs);
  // For a node with one output of a known type.
  Value AddNode(Node node, TensorType type);
  void AddOutput(Value value, Location location) { outputs.push_back({value.id(), location}); }

  std::vector<TensorType> Types(const std::vector<ValueId>& values) const;
  // For each value, the position of the node that gives it, or -1 if a pass has removed it.
  std::vector<int> Producers() const;
  // For each view, the value whose memory it shares; for any other value, itself.
  std::vector<ValueId> Roots() const;

  std::vector<Node> nodes;
  std::deque<TensorType> types;  // By ValueId. A deque, so that Value::type() stays valid.
  std::vector<Output> outputs;
  Scope scope;  // Given to each node that is added.

 private:
  Value AddValue(TensorType type);
};

// [..., columns] -> [rows, columns].
inline Value AsRows(Value x) { return Reshape(x, {-1, x.size(-1)}); }

// For builders that look past a copy. They look only at what the current layer has added.

// The value that x is a reshape of; else x itself.
Value Unviewed(Value x);
// The node that makes that value, or null if it is another layer's. Adding a node invalidates it.
const Node* OwnMaker(Value x);
// x with its first two axes swapped, if that moves nothing: one of them has size 1, or x was made
// by swapping them.
std::optional<Value> SwappedForFree(Value x);

// One operator on broadcast operands, as a Map of its own. Differentiation relies on this form.
Value Elementwise(Operator op, const std::vector<Operand>& operands);

// Uniform numbers in [0, 1); `draw.counter` is ignored in favour of `counter`.
Value RandomUniform(Value counter, const Shape& shape, Draw draw);

}  // namespace lionet
