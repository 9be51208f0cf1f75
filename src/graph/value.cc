// The functions of lionet/value.h that are not element-wise. Ops take few axes, so most of these
// fold the axes that do not matter, apply the op and unfold them again.
#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "graph/graph.h"

namespace lionet {
namespace {

int CheckedAxis(Value x, int axis) {
  if (axis < -x.rank() || axis >= x.rank()) {
    throw BadInput("a tensor of shape {} has no axis {}", ToString(x.shape()), axis);
  }
  return axis < 0 ? axis + x.rank() : axis;
}

// x as [all before, the axis, all after].
Value AroundAxis(Value x, int axis) {
  const Shape before(x.shape().begin(), x.shape().begin() + CheckedAxis(x, axis));
  return Reshape(x, {ElementCount(before), x.size(axis), -1});
}

Shape WithSize(Value x, int axis, int64_t size) {
  Shape shape = x.shape();
  shape[CheckedAxis(x, axis)] = size;
  return shape;
}

Value Apply(Op op, const std::vector<Value>& inputs) {
  return inputs[0].graph().AddOp(std::move(op), inputs)[0];
}

Value ApplyWithBias(Op op, Value a, Value b, const std::optional<Value>& bias) {
  return bias ? Apply(std::move(op), {a, b, *bias}) : Apply(std::move(op), {a, b});
}

Value AddView(Value x, const Shape& shape, float gradient_factor) {
  return x.graph().AddNode({node::View{gradient_factor}, {x.id()}, {}, {}},
                           {shape, x.type().dtype});
}

// Whether a Transpose swaps the first two axes, and no others.
bool IsSwap(const std::vector<int>& order) {
  return order.size() > 1 && order[0] == 1 && order[1] == 0 &&
         std::is_sorted(order.begin() + 2, order.end());
}

// The node that gives x itself, if the current layer added it.
const Node* OwnNode(Value x) {
  const Graph& graph = x.graph();
  const auto node = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), [&](const Node& each) {
    return std::ranges::count(each.outputs, x.id()) > 0;
  });
  const bool own = node != graph.nodes.rend() && node->scope.layer == graph.scope.layer &&
                   node->scope.worker == graph.scope.worker;
  return own ? &*node : nullptr;
}

}  // namespace

Value Unviewed(Value x) {
  const Node* node = OwnNode(x);
  const auto* view = node != nullptr ? node->As<node::View>() : nullptr;
  return view != nullptr && view->gradient_factor == 1 ? Unviewed({x.graph(), node->inputs[0]}) : x;
}

const Node* OwnMaker(Value x) { return OwnNode(Unviewed(x)); }

std::optional<Value> SwappedForFree(Value x) {
  Shape shape = x.shape();
  std::swap(shape[0], shape[1]);
  if (shape[0] == 1 || shape[1] == 1) return Reshape(x, shape);
  const Node* maker = OwnMaker(x);
  const auto* transpose = maker != nullptr ? maker->AsOp<op::Transpose>() : nullptr;
  if (transpose == nullptr || !IsSwap(transpose->order)) return std::nullopt;
  const Value source(x.graph(), maker->inputs[0]);
  if (source.size(0) != shape[0] || source.size(1) != shape[1]) return std::nullopt;
  return Reshape(source, shape);
}

const TensorType& Value::type() const { return graph_->types[id_]; }

int64_t Value::size(int axis) const { return shape()[CheckedAxis(*this, axis)]; }

Value Constant(Graph& graph, const Shape& shape, std::vector<float> numbers) {
  if (ElementCount(shape) != std::ssize(numbers)) {
    throw BadInput("{} numbers do not fill the shape {}", numbers.size(), ToString(shape));
  }
  return graph.AddNode({node::Constant{std::move(numbers)}, {}, {}, {}}, {shape});
}

Value OneHot(Value indices, int64_t classes) {
  // Beyond 2^24 a float cannot tell neighbouring classes apart.
  if (classes < 1 || classes > 1 << 24) {
    throw BadInput("the number of classes must be from 1 to 16,777,216, not {}", classes);
  }
  std::vector<float> numbers(classes);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  return Equal(Reshape(indices, {-1, 1}),
               Constant(indices.graph(), {1, classes}, std::move(numbers)));
}

Value Reshape(Value x, Shape shape) {
  const int64_t elements = x.type().elements();
  if (const auto rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    *rest = std::max<int64_t>(1, elements / ElementCount(shape));
  }
  if (ElementCount(shape) != elements) {
    throw BadInput("cannot reshape {} to {}", ToString(x.shape()), ToString(shape));
  }
  return shape == x.shape() ? x : AddView(x, shape, 1);
}

Value ScaleGradient(Value x, float factor) { return AddView(x, x.shape(), factor); }

Value Transpose(Value x, const std::vector<int>& order) {
  const op::Transpose transpose{order};
  const Shape shape = OutputTypes(transpose, {x.type()})[0].shape;
  if (const auto swapped = IsSwap(order) ? SwappedForFree(x) : std::nullopt) return *swapped;
  // Axes of size 1 move without moving any element.
  std::vector<int> moved = order;
  std::erase_if(moved, [&](int axis) { return x.size(axis) == 1; });
  return std::ranges::is_sorted(moved) ? Reshape(x, shape) : Apply(transpose, {x});
}

Value Slice(Value x, int axis, int64_t start, int64_t size) {
  if (start == 0 && size == x.size(axis)) return x;
  return Reshape(Apply(op::Slice{start, size}, {AroundAxis(x, axis)}), WithSize(x, axis, size));
}

std::vector<Value> Split(Value x, int axis, int64_t count) {
  if (count < 1 || x.size(axis) % count != 0) {
    throw BadInput("cannot cut {} into {} equal parts along axis {}", ToString(x.shape()), count,
                   axis);
  }
  if (count == 1) return {x};
  const Value folded = AroundAxis(x, axis);
  const int64_t size = x.size(axis) / count;
  std::vector<Value> parts;
  parts.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    parts.push_back(Reshape(Apply(op::Slice{i * size, size}, {folded}), WithSize(x, axis, size)));
  }
  return parts;
}

Value Concat(const std::vector<Value>& parts, int axis) {
  if (parts.empty()) throw BadInput("Concat needs at least one input");
  if (parts.size() == 1) return parts[0];
  std::vector<Value> folded;
  for (const Value& part : parts) {
    if (WithSize(part, axis, 1) != WithSize(parts[0], axis, 1)) {
      throw BadInput("cannot join {} and {} along axis {}: the other axes must agree",
                     ToString(parts[0].shape()), ToString(part.shape()), axis);
    }
    folded.push_back(AroundAxis(part, axis));
  }
  return Reshape(Apply(op::Concat{}, folded), WithSize(parts[0], axis, -1));
}

Value Stack(const std::vector<Value>& parts, int axis) {
  std::vector<Value> raised;
  for (const Value& part : parts) {
    Shape shape = part.shape();
    if (shape != parts[0].shape()) {
      throw BadInput("cannot stack {} and {}: the shapes must agree", ToString(parts[0].shape()),
                     ToString(shape));
    }
    if (axis < -part.rank() - 1 || axis > part.rank()) {
      throw BadInput("a stack of tensors of shape {} has no axis {}", ToString(shape), axis);
    }
    shape.insert(axis < 0 ? shape.end() + (axis + 1) : shape.begin() + axis, 1);
    raised.push_back(Reshape(part, shape));
  }
  return Concat(raised, axis);
}

Value Sum(Value x, int axis) {
  if (x.size(axis) == 1) return x;
  return Reshape(Apply(op::Sum{}, {AroundAxis(x, axis)}), WithSize(x, axis, 1));
}

Value Gather(Value table, Value indices, int axis) {
  const int64_t outer =
      ElementCount({table.shape().begin(), table.shape().begin() + CheckedAxis(table, axis)});
  // Brings the axis to the front, and afterwards takes it back.
  const auto swap = [&](Value x, int64_t first, int64_t second) {
    return outer == 1 ? x : Transpose(Reshape(x, {first, second, -1}), {1, 0, 2});
  };
  const Value rows = Reshape(swap(table, outer, table.size(axis)), {table.size(axis), -1});
  // Rounded down, so that all below 0 lie outside.
  if (indices.type().dtype != DType::kInt32) indices = Cast(Floor(indices), DType::kInt32);
  const Value chosen = Apply(op::Gather{}, {rows, Reshape(indices, {-1})});
  Shape shape = table.shape();
  const auto place = shape.erase(shape.begin() + CheckedAxis(table, axis));
  shape.insert(place, indices.shape().begin(), indices.shape().end());
  return Reshape(swap(chosen, chosen.size(0), outer), shape);
}

Value Crop(Value x, Value cuts, int64_t height, int64_t width) {
  return Apply(op::Crop{height, width}, {x, Cast(cuts, DType::kInt32)});
}

Value MatMul(Value a, Value b, const MatMulOptions& options) {
  const op::MatMul product{options.transpose_a, options.transpose_b, options.exact};
  if (a.rank() > 3) {
    Shape shape(a.shape().begin(), a.shape().end() - 2);
    if (b.rank() != a.rank() || !std::equal(shape.begin(), shape.end(), b.shape().begin())) {
      throw BadInput("cannot multiply {} by {}: all but the last two axes must agree",
                     ToString(a.shape()), ToString(b.shape()));
    }
    a = Reshape(a, {-1, a.size(-2), a.size(-1)});
    b = Reshape(b, {-1, b.size(-2), b.size(-1)});
    const Value y = ApplyWithBias(product, a, b, options.bias);
    shape.insert(shape.end(), {y.size(1), y.size(2)});
    return Reshape(y, shape);
  }
  return ApplyWithBias(product, a, b, options.bias);
}

Value Convolve(Value x, Value filters, std::optional<Value> bias, const Window& window,
               int64_t groups) {
  return ApplyWithBias(op::Conv{window, groups}, x, filters, bias);
}

Value Pool(Value x, const Window& window, PoolMode mode) {
  return Apply(op::Pool{window, mode}, {x});
}

Value LocalResponseNorm(Value x, int64_t size, float alpha, float beta, float k) {
  return Reshape(Apply(op::Lrn{size, alpha, beta, k}, {AsRows(x)}), x.shape());
}

Value Softmax(Value x) { return Reshape(Apply(op::Softmax{}, {AsRows(x)}), x.shape()); }

CrossEntropy SoftmaxCrossEntropy(Value scores, Value labels, float smoothing) {
  return {Apply(op::SoftmaxLoss{smoothing}, {scores, labels}), Softmax(scores)};
}

Value InTopK(Value scores, Value labels, int64_t k) {
  return Greater(static_cast<float>(k), Apply(op::LabelRank{}, {StopGradient(scores), labels}));
}

Value TopK(Value scores, int64_t k) { return Cast(Apply(op::TopK{k}, {scores}), DType::kFloat32); }

}  // namespace lionet
