// The shape rule of each op.
#include "graph/op.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/text.h"
#include "graph/attention.h"

namespace lionet {
namespace {

using Types = std::vector<TensorType>;

class ShapeRule {
 public:
  ShapeRule(std::string_view name, const Types& inputs) : name_(name), in_(inputs) {}

  // The rules below give shapes, and the op's traits say which tensors are integers.
  Types Apply(const Op& op) const {
    Types outputs = std::visit(*this, op);
    const OpTraits traits = TraitsOf(op, in_, outputs);
    Require(in_.size() <= traits.inputs.size(), "no further input");
    for (size_t i = 0; i < in_.size(); ++i) {
      const bool integer = traits.inputs[i] == Storage::kInteger;
      if (integer == (in_[i].dtype == DType::kInt32)) continue;
      Require(false, fmt::format("input {} to be {}", i + 1, integer ? "integers" : "floats"));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (traits.outputs.at(i) == Storage::kInteger) outputs[i].dtype = DType::kInt32;
    }
    return outputs;
  }

  Types operator()(const op::Map& map) const {
    const Expression& expression = map.expression;
    for (const Instruction& instruction : expression.code) {
      if (instruction.op != Operator::kLoad) continue;
      const Shape& shape = in_.at(instruction.index).shape;
      if (const auto slice = map.slices.find(instruction.index); slice != map.slices.end()) {
        const int64_t elements = ElementCount(Sliced(slice->second, instruction.index));
        Require(elements == 1 || elements == ElementCount(map.shape), "slices of its own size");
        continue;
      }
      const auto fits = [](int64_t size, int64_t whole) { return size == 1 || size == whole; };
      if (ElementCount(shape) == 1 || std::ranges::equal(shape, map.shape, fits)) continue;
      Require(false, "inputs that broadcast to " + ToString(map.shape));
    }
    for (const Draw& draw : expression.draws) {
      Require(in_.at(draw.counter) == TensorType{{3}, DType::kInt32} &&
                  draw.element_strides.size() == map.shape.size(),
              "a counter of three integers and a stride an axis");
    }
    Require(ElementCount(map.shape) % map.columns == 0, "whole rows to sum");
    Types outputs(map.stored(), {map.shape});
    outputs.resize(expression.results.size(), {{1, map.columns}});
    return outputs;
  }

  Types operator()(const op::Sum& /*sum*/) const {
    const Shape& x = Input(0, 3);
    return {{{x[0], x[2]}}};
  }

  Types operator()(const op::Transpose& transpose) const {
    const Shape& x = Input(0, transpose.order.size());
    std::vector<int> axes(x.size());
    std::iota(axes.begin(), axes.end(), 0);
    Require(std::ranges::is_permutation(transpose.order, axes), "each axis once in its order");
    Shape y;
    for (const int axis : transpose.order) y.push_back(x[axis]);
    return {{y}};
  }

  Types operator()(const op::Slice& slice) const { return {{Sliced(slice, 0)}}; }

  Types operator()(const op::Concat& /*concat*/) const {
    Shape y = Input(0, 3);
    for (size_t i = 1; i < in_.size(); ++i) {
      const Shape& x = Input(i, 3);
      Require(x[0] == y[0] && x[2] == y[2], "inputs that differ only along the joined axis");
      y[1] += x[1];
    }
    return {{y}};
  }

  Types operator()(const op::Gather& /*gather*/) const {
    return {{{Input(1, 1)[0], Input(0, 2)[1]}}};
  }

  Types operator()(const op::GatherGrad& grad) const {
    RequireIndexPerRow();
    return {{{grad.rows, Input(0, 2)[1]}}};
  }

  Types operator()(const op::Crop& crop) const {
    const Shape& x = Input(0, 4);
    Require(Input(1, 2) == Shape{x[0], 3}, "three numbers an image");
    Require(crop.height <= x[2] && crop.width <= x[3],
            fmt::format("images of at least {}x{}", crop.height, crop.width));
    return {{{x[0], crop.height, crop.width, x[1]}}};
  }

  Types operator()(const op::Resample& /*resample*/) const {
    const Shape& x = Input(0, 3);
    Require(Input(1, 1)[0] == Input(2, 2)[0], "a first tap for each row of weights");
    return {{{x[0], Input(1, 1)[0], x[2]}}};
  }

  Types operator()(const op::MatMul& product) const {
    const size_t row = !in_.empty() && in_[0].shape.size() == 3 ? 1 : 0;
    Shape a = Input(0, row + 2);
    Shape b = Input(1, row + 2);
    if (product.transpose_a) std::swap(a[row], a[row + 1]);
    if (product.transpose_b) std::swap(b[row], b[row + 1]);
    Require(a.back() == b[row] && (row == 0 || a[0] == b[0]), "equal inner and batch sizes");
    a.back() = b.back();
    if (in_.size() != 3 || in_[2].shape != a) RequireBias(a.back());
    return {{a}};
  }

  Types operator()(const op::Solve& solve) const {
    const Shape& b = Input(1, 3);
    Require(Input(0, 3) == Shape{b[0], b[1], b[1]}, "a square matrix for each right-hand side");
    Require(solve.form != op::Solve::kGeneral || !solve.unit_diagonal,
            "a triangle for its unit diagonal");
    return {{b}};
  }

  Types operator()(const op::Conv& conv) const {
    const size_t rank = conv.window.size.size() + 2;
    const Shape y = ConvOutput(conv, Input(0, rank), Input(1, rank));
    RequireBias(y.back());
    return {{y}};
  }

  Types operator()(const op::ConvGradInput& grad) const {
    const size_t rank = grad.conv.window.size.size() + 2;
    RequireGradientOf(ConvOutput(grad.conv, grad.input_shape, Input(1, rank)));
    return {{grad.input_shape}};
  }

  Types operator()(const op::ConvGradWeight& grad) const {
    Shape w = grad.conv.window.size;
    const size_t rank = w.size() + 2;
    w.insert(w.begin(), Input(0, rank).back());
    w.push_back(Input(1, rank).back() / std::max<int64_t>(1, grad.conv.groups));
    RequireGradientOf(ConvOutput(grad.conv, Input(1, rank), w));
    return {{w}};
  }

  Types operator()(const op::Pool& pool) const {
    const Shape y = PoolOutput(pool.window, Input(0, pool.window.size.size() + 2));
    return Types(pool.mode == PoolMode::kMax ? 2 : 1, {y});
  }

  Types operator()(const op::PoolGrad& grad) const {
    const Shape y = PoolOutput(grad.pool.window, grad.input_shape);
    RequireGradientOf(y);
    if (grad.pool.mode == PoolMode::kMax) {
      Require(Input(1, y.size()) == y, "a tap an output");
    } else if (grad.pool.mode == PoolMode::kMaxAllTies) {
      Require(Input(1, y.size()) == grad.input_shape && Input(2, y.size()) == y,
              "the input and the output of the pooling");
    }
    return {{grad.input_shape}};
  }

  Types operator()(const op::Lrn& lrn) const {
    Require(lrn.size > 0 && lrn.size % 2 == 1, "an odd window size");
    return {{Input(0, 2)}};
  }

  Types operator()(const op::LrnGrad& grad) const {
    RequireGradientOf(Input(1, 2));
    return (*this)(grad.lrn);
  }

  Types operator()(const op::Moments& /*moments*/) const { return Types(3, {{1, Input(0, 2)[1]}}); }

  Types operator()(const op::LayerNorm& /*norm*/) const {
    const Shape& x = Input(0, 2);
    Require(Input(1, 1)[0] == x[1] && Input(2, 1)[0] == x[1], "one value a channel");
    return {{x}, {{x[0]}}, {{x[0]}}};
  }

  Types operator()(const op::LayerNormGrad& /*grad*/) const {
    const Shape& x = Input(1, 2);
    RequireGradientOf(x);
    Require(Input(2, 1)[0] == x[1], "one value a channel");
    Require(Input(3, 1)[0] == x[0] && Input(4, 1)[0] == x[0], "one mean and gain a row");
    return Types(2, {{x[0], 1}});
  }

  Types operator()(const op::Rotate& /*rotate*/) const {
    const Shape& x = Input(0, 4);
    const Shape pairs = {x[1], x[3] / 2};
    Require(x[3] % 2 == 0 && Input(1, 2) == pairs && Input(2, 2) == pairs,
            "a cosine and a sine for each step and pair of features");
    return {{x}};
  }

  Types operator()(const op::Attention& attention) const { return Attend(attention, 0); }

  Types operator()(const op::AttentionGrad& grad) const {
    const Types forward = Attend(grad, 3);
    RequireGradientOf(forward[0].shape);
    Require(Input(1, 4) == forward[0].shape && Input(2, 3) == forward[1].shape,
            "the outputs of the attention");
    if (grad.attention.packed_key_heads > 0) return {{in_[3].shape}};
    return {{in_[3].shape}, {in_[4].shape}, {in_[5].shape}};
  }

  Types operator()(const op::Softmax& /*softmax*/) const { return {{Input(0, 2)}}; }

  Types operator()(const op::SoftmaxLoss& loss) const {
    RequireIndexPerRow();
    Require(loss.smoothing >= 0 && loss.smoothing <= 1, "a label smoothing from 0 to 1");
    return Types(3, {in_[1].shape});
  }

  Types operator()(const op::LabelRank& /*rank*/) const {
    RequireIndexPerRow();
    return {{in_[1].shape}};
  }

  Types operator()(const op::TopK& top) const {
    const Shape& x = Input(0, 2);
    Require(top.k >= 1 && top.k <= x[1], fmt::format("k = {} to be in 1..{}", top.k, x[1]));
    return {{{x[0], top.k}}};
  }

  Types operator()(const op::Widen& /*widen*/) const {
    Require(in_.size() == 1 && in_[0].dtype != DType::kFloat32, "one input of a narrow type");
    return {{in_[0].shape}};
  }

 private:
  void Require(bool holds, std::string_view what) const {
    if (holds) return;
    std::vector<std::string> shapes;
    for (const TensorType& type : in_) shapes.push_back(ToString(type.shape));
    throw BadInput("{} needs {}, but its inputs are {}", name_, what, Join(shapes));
  }

  const Shape& Input(size_t index, size_t rank) const {
    if (index >= in_.size() || in_[index].shape.size() != rank) {
      Require(false, fmt::format("input {} to have {} axes", index + 1, rank));
    }
    return in_[index].shape;
  }

  void RequireBias(int64_t outputs) const {
    Require(in_.size() == 2 || Input(2, 1)[0] == outputs, "one bias an output");
  }

  void RequireIndexPerRow() const { Require(Input(0, 2)[0] == Input(1, 1)[0], "one index a row"); }

  void RequireGradientOf(const Shape& y) const {
    Require(Input(0, y.size()) == y, "a gradient of shape " + ToString(y));
  }

  Shape Sliced(const op::Slice& slice, size_t input) const {
    const Shape& x = Input(input, 3);
    Require(slice.start >= 0 && slice.size > 0 && slice.start + slice.size <= x[1],
            fmt::format("{} entries from {} on to lie inside its axis", slice.size, slice.start));
    return {x[0], slice.size, x[2]};
  }

  // The attention's own inputs begin at `first`.
  Types Attend(const Op& op, size_t first) const {
    const op::Attention& attention = *AttentionOf(op);
    Shape y = Input(first, 4);
    if (attention.packed_key_heads <= 0) {
      const Shape& k = Input(first + 1, 4);
      const int batch = attention.time_major ? 1 : 0;
      Require(k == Input(first + 2, 4) && k[batch] == y[batch] && k[3] == y[3],
              "keys and values of one shape, with the sequences and the head size of the queries");
    }
    const AttentionLayout at(op, in_);
    Require(at.q.heads > 0 && at.q.heads % at.k.heads == 0,
            "the heads of the queries to be a multiple of those of the keys");
    Require(attention.window >= 0, "a window of 0 or more");
    Require(attention.dropout >= 0 && attention.dropout < 1, "a dropout from 0 to below 1");
    Require(at.q.steps <= at.k.steps || !(at.segments || at.offset),
            "no more queries than keys under segments or an offset");
    const auto require = [&](std::optional<int> input, const Shape& shape, std::string_view what) {
      Require(!input || (*input < std::ssize(in_) && in_[*input].shape == shape), what);
    };
    require(at.lengths, {at.sequences}, "one length a sequence");
    require(at.segments, {at.sequences, at.k.steps}, "segments of sequences x keys");
    require(at.offset, {1}, "an offset of one element");
    require(at.mask, {at.sequences, at.k.steps}, "a mask of sequences x keys");
    require(at.counter, {3}, "a counter of three integers");
    Require(at.input_count == std::ssize(in_), "no further input");
    y[2] = at.q.heads;
    return {{y}, {{at.sequences, at.q.heads, at.q.steps}}};
  }

  // x [N, S..., C] -> [N, O..., C].
  Shape Slide(const Window& window, const Shape& x) const {
    const size_t axes = window.size.size();
    Require(axes >= 1 && axes <= 3 && x.size() == axes + 2 && window.stride.size() == axes &&
                window.pad.size() == axes && window.pad_end.size() == axes &&
                window.dilation.size() == axes,
            "a window over 1 to 3 axes");
    Shape y = x;
    for (size_t i = 0; i < axes; ++i) {
      Require(window.size[i] > 0 && window.stride[i] > 0 && window.dilation[i] > 0 &&
                  window.pad[i] >= 0 && window.pad_end[i] >= 0,
              "a positive kernel, stride and dilation, and no negative padding");
      const int64_t room = x[i + 1] + window.pad[i] + window.pad_end[i] -
                           (window.size[i] - 1) * window.dilation[i] - 1;
      Require(room >= 0,
              fmt::format("its {} window to fit the padded {} map", ToString(window.size),
                          ToString({x.begin() + 1, x.end() - 1})));
      y[i + 1] = room / window.stride[i] + 1;
    }
    return y;
  }

  Shape ConvOutput(const op::Conv& conv, const Shape& x, const Shape& w) const {
    Shape y = Slide(conv.window, x);
    Require(Shape(w.begin() + 1, w.end() - 1) == conv.window.size, "filters of the window's size");
    Require(conv.groups > 0 && w[0] % conv.groups == 0 && w.back() * conv.groups == x.back(),
            fmt::format("filters and channels that form {} equal groups", conv.groups));
    y.back() = w[0];
    return y;
  }

  Shape PoolOutput(const Window& window, const Shape& x) const {
    Shape y = Slide(window, x);
    for (size_t i = 0; i < window.size.size(); ++i) {
      // The first window reaches the map, the last starts before its end, and none straddles it.
      Require(window.pad[i] <= (window.size[i] - 1) * window.dilation[i] &&
                  (y[i + 1] - 1) * window.stride[i] - window.pad[i] < x[i + 1] &&
                  (window.dilation[i] <= x[i + 1] || window.pad[i] == 0),
              "less padding, so that every window holds a real cell");
    }
    return y;
  }

  std::string_view name_;
  const Types& in_;
};

}  // namespace

std::string_view OpName(const Op& op) {
  return std::visit([](const auto& settings) { return settings.kName; }, op);
}

Shape DenseStrides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

std::vector<TensorType> OutputTypes(const Op& op, const std::vector<TensorType>& inputs) {
  return ShapeRule(OpName(op), inputs).Apply(op);
}

}  // namespace lionet
