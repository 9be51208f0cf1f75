// The matrix units' fast kernels move rows in pieces of 16 bytes. On a matrix of 2,500 columns,
// cuBLASLt falls back to kernels that are 2 to 3 times slower. Padding an image's 3 channels gained
// nothing in cuDNN.
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "base/arithmetic.h"
#include "graph/passes.h"

namespace lionet {
namespace {

constexpr int64_t kPiece = 8;
// A smaller product is over before the copies would be.
constexpr int64_t kLeastFlops = 200'000'000;

class Padder {
 public:
  explicit Padder(const Graph& graph) : old_(graph), roots_(graph.Roots()) {
    new_.types = graph.types;
    new_.outputs = graph.outputs;
  }

  Graph Run() {
    for (const Node& node : old_.nodes) {
      new_.scope = node.scope;
      if (const std::optional<Value> result = Padded(node)) {
        new_.nodes.push_back({node::View{}, {result->id()}, node.outputs, node.scope});
      } else {
        new_.nodes.push_back(node);
      }
    }
    return std::move(new_);
  }

 private:
  // Nothing if the node stays as it is.
  std::optional<Value> Padded(const Node& node) {
    const auto* product = node.AsOp<op::MatMul>();
    if (product == nullptr || Flops(*product, old_.Types(node.inputs)) < kLeastFlops)
      return std::nullopt;
    std::vector<Shape> shapes;
    shapes.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) shapes.push_back(old_.types[input].shape);
    const std::vector<Shape> before = shapes;
    Widen(*product, shapes);
    if (shapes == before) return std::nullopt;

    std::vector<Value> inputs;
    inputs.reserve(shapes.size());
    for (size_t i = 0; i < shapes.size(); ++i) inputs.push_back(Grown(node.inputs[i], shapes[i]));
    Value result = new_.AddOp(*product, inputs)[0];
    const Shape& wanted = old_.types[node.outputs[0]].shape;
    for (int axis = 0; axis < result.rank(); ++axis) result = Slice(result, axis, 0, wanted[axis]);
    return result;
  }

  // Rounds up each of M, K and N that is the length of some matrix's rows.
  static void Widen(const op::MatMul& product, std::vector<Shape>& shapes) {
    const size_t last = shapes[0].size() - 1;
    int64_t& m = shapes[0][product.transpose_a ? last : last - 1];
    int64_t& k_of_a = shapes[0][product.transpose_a ? last - 1 : last];
    int64_t& k_of_b = shapes[1][product.transpose_b ? last : last - 1];
    int64_t& n = shapes[1][product.transpose_b ? last - 1 : last];
    if (product.transpose_a) m = RoundUp(m, kPiece);
    if (!product.transpose_a || product.transpose_b) k_of_a = k_of_b = RoundUp(k_of_a, kPiece);
    n = RoundUp(n, kPiece);
    if (shapes.size() == 3) shapes[2] = {n};
  }

  // Made once, for a layer's forward product and both of its gradients.
  Value Grown(ValueId id, const Shape& shape) {
    Value value(new_, id);
    const auto [entry, is_new] = grown_.try_emplace({roots_[id], value.shape(), shape});
    if (!is_new) return {new_, entry->second};
    for (int axis = value.rank() - 1; axis >= 0; --axis) {
      Shape gap = value.shape();
      gap[axis] = shape[axis] - gap[axis];
      if (gap[axis] > 0) value = Concat({value, Zeros(gap)}, axis);
    }
    entry->second = value.id();
    return value;
  }

  // A constant costs no kernel, but holds its memory for good.
  Value Zeros(const Shape& shape) {
    constexpr int64_t kLargestConstant = 1 << 16;
    const int64_t count = ElementCount(shape);
    return count > kLargestConstant ? Fill(new_, shape, 0)
                                    : Constant(new_, shape, std::vector<float>(count));
  }

  const Graph& old_;
  std::vector<ValueId> roots_;
  Graph new_;
  std::map<std::tuple<ValueId, Shape, Shape>, ValueId> grown_;
};

}  // namespace

Graph PadProducts(const Graph& graph) { return Padder(graph).Run(); }

}  // namespace lionet
