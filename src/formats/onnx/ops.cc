// The ONNX form of each op of graph/op.h that a forward pass uses.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/fail.h"
#include "formats/onnx/values.h"
#include "graph/attention.h"
#include "net/layout.h"

namespace lionet {
namespace {

using Names = std::vector<std::string>;

OnnxWriter::Settings WindowSettings(const Window& window) {
  Shape pads = window.pad;
  pads.insert(pads.end(), window.pad_end.begin(), window.pad_end.end());
  return {{"kernel_shape", window.size}, {"strides", window.stride}, {"pads", pads}};
}

OnnxWriter::Settings ConvSettings(const op::Conv& conv) {
  OnnxWriter::Settings settings = WindowSettings(conv.window);
  settings.emplace_back("dilations", conv.window.dilation);
  settings.emplace_back("group", conv.groups);
  return settings;
}

// Each call gives the op's first output.
class Translator {
 public:
  Translator(const Node& node, OnnxValues& values)
      : in_(node.inputs),
        out_(values.sizes(node.outputs[0])),
        values_(values),
        w_(values.writer()) {}

  template <typename Other>
  Held operator()(const Other& /*op*/) const {
    throw BadInput("it uses the op {}, which is for training", Other::kName);
  }

  Held operator()(const op::Map& map) const {
    const bool planar = out_.size() > 2 && std::ranges::any_of(in_, [&](ValueId input) {
                          const Held& x = values_.held(input);
                          return x.planar && ChannelsLastSizes(x.sizes) == values_.sizes(input);
                        });
    Sizes reached(out_.size(), 1);
    Names results;
    for (const Instruction& instruction : map.expression.code) {
      if (instruction.op != Operator::kLoad) {
        results.push_back(Compute(instruction, results));
        continue;
      }
      const ValueId input = in_[instruction.index];
      const Sizes sizes =
          values_.sizes(input).size() == out_.size() ? values_.sizes(input) : Sizes(out_.size(), 1);
      for (size_t axis = 0; axis < sizes.size(); ++axis) {
        if (sizes[axis] != 1) reached[axis] = sizes[axis];
      }
      results.push_back(values_.AsFloats(
          input, planar ? values_.Planar(input, sizes) : values_.Plain(input, sizes)));
    }
    Held y{results[map.expression.results[0]], planar ? ChannelsFirstSizes(out_) : out_, planar};
    if (in_.empty() || reached != out_) y.name = w_.Expand(y.name, y.sizes);
    return y;
  }

  Held operator()(const op::Sum& /*op*/) const {
    const bool planar = values_.held(in_[0]).planar;
    return Result(w_.Call(
        "ReduceSum", {planar ? values_.Planar(in_[0]) : Input(0), w_.Integers({planar ? 2 : 1})},
        {{"keepdims", int64_t{0}}}));
  }

  Held operator()(const op::Transpose& transpose) const {
    const int rank = static_cast<int>(out_.size());
    if (rank > 2 && transpose.order == ChannelsFirstOrder(rank)) {
      return Result(values_.AsFloats(in_[0], values_.Planar(in_[0])));
    }
    if (rank > 2 && transpose.order == ChannelsLastOrder(rank)) return Images(Input(0));
    return Result(w_.Transpose(Input(0), transpose.order));
  }

  Held operator()(const op::Slice& slice) const {
    const Sizes& x = values_.sizes(in_[0]);
    if (x[1] > 0 && slice.start >= 0) return Result(w_.Slice(Input(0), 1, slice.start, out_[1]));
    if (x[1] > 0 || slice.start > 0 || out_[1] > 0) throw BadInput("it cuts into the batch");
    // Whole time steps: with the batch moved into the last axis, the bounds are constants.
    const std::string steps = values_.AsFloats(in_[0], values_.Plain(in_[0], {x[0], -x[1], -x[2]}));
    return {w_.Slice(steps, 1, -slice.start, -out_[1]), {x[0], -out_[1], -x[2]}};
  }

  Held operator()(const op::Concat& /*op*/) const {
    const auto image = std::ranges::find_if(in_, [&](ValueId input) { return IsPixels(input); });
    Sizes sizes = image == in_.end() ? out_ : values_.held(*image).sizes;
    Names parts;
    for (const ValueId input : in_) {
      sizes[1] = values_.sizes(input)[1];
      parts.push_back(values_.AsFloats(
          input, image == in_.end() ? values_.Plain(input)
                                    : values_.Planar(input, ChannelsLastSizes(sizes))));
    }
    sizes[1] = out_[1];
    return {w_.Call("Concat", parts, {{"axis", int64_t{1}}}), sizes, image != in_.end()};
  }

  Held operator()(const op::Gather& /*op*/) const {
    const int64_t rows = values_.sizes(in_[0])[0];
    if (const int64_t limit = values_.held(in_[1]).limit; limit > 0 && limit <= rows) {
      return Result(w_.Call("Gather", {Input(0), values_.Plain(in_[1])}));
    }
    // ONNX takes an index outside the table for an error, where the op gives zeros.
    const std::string wanted = Input(1);
    const std::string last =
        rows > 0 ? w_.Float(static_cast<float>(rows - 1))
                 : w_.Call("ReduceMax", {w_.Count({rows})}, {{"keepdims", int64_t{0}}});
    const std::string nearest = w_.Call("Clip", {wanted, w_.Float(0), last});
    const std::string found = w_.Call("Gather", {Input(0), w_.Cast(nearest, OnnxWriter::kInt64)});
    const std::string inside = w_.Reshape(w_.Call("Equal", {wanted, nearest}), {out_[0], 1});
    return Result(w_.Call("Where", {inside, found, w_.Float(0)}));
  }

  Held operator()(const op::Crop& crop) const {
    const std::string cuts = values_.AsFloats(in_[1], values_.Plain(in_[1], {out_[0], 3, 1, 1}));
    const auto cut = [&](int64_t column) { return w_.Slice(cuts, 1, column, 1); };
    const std::string forward = w_.Count({1, 1, 1, crop.width});
    const std::string backward =
        w_.Call("Sub", {w_.Float(static_cast<float>(crop.width - 1)), forward});
    const std::string across =
        w_.Call("Where", {w_.Cast(cut(2), OnnxWriter::kBool), backward, forward});
    std::string x = Input(0);
    Sizes sizes = values_.sizes(in_[0]);
    for (const int64_t axis : {2, 3}) {
      sizes[axis] = axis == 2 ? crop.height : crop.width;
      const std::string places =
          w_.Call("Add", {cut(axis - 2), axis == 2 ? w_.Count({1, 1, crop.height, 1}) : across});
      x = w_.Call("GatherElements", {x, w_.Expand(w_.Cast(places, OnnxWriter::kInt64), sizes)},
                  {{"axis", axis}});
    }
    return Images(x);
  }

  // As a product with the whole banded matrix.
  Held operator()(const op::Resample& /*op*/) const {
    const std::span<const float> first = values_.held(in_[1]).numbers;
    const std::span<const float> weights = values_.held(in_[2]).numbers;
    const int64_t count = values_.sizes(in_[0])[1];
    if (first.empty() || weights.empty() || count < 0) {
      throw BadInput("it resamples at places that are not fixed");
    }
    const size_t taps = weights.size() / first.size();
    std::vector<float> matrix(first.size() * static_cast<size_t>(count));
    for (size_t i = 0; i < weights.size(); ++i) {
      if (weights[i] == 0) continue;
      const auto column = static_cast<int64_t>(first[i / taps]) + static_cast<int64_t>(i % taps);
      matrix.at(i / taps * static_cast<size_t>(count) + static_cast<size_t>(column)) = weights[i];
    }
    return Result(w_.Call("MatMul", {w_.Floats("resample", {out_[1], count}, matrix), Input(0)}));
  }

  Held operator()(const op::MatMul& product) const {
    if (out_.size() == 2) {
      return Result(w_.Call(
          "Gemm", WithBias({Input(0), Input(1)}),
          {{"transA", int64_t{product.transpose_a}}, {"transB", int64_t{product.transpose_b}}}));
    }
    const auto operand = [&](int index, bool transposed) {
      return transposed ? w_.Transpose(Input(index), {0, 2, 1}) : Input(index);
    };
    const std::string y =
        w_.Call("MatMul", {operand(0, product.transpose_a), operand(1, product.transpose_b)});
    return Result(in_.size() > 2 ? w_.Call("Add", {y, Input(2)}) : y);
  }

  Held operator()(const op::Conv& conv) const {
    return Images(w_.Call("Conv", WithBias({values_.Planar(in_[0]), values_.Planar(in_[1])}),
                          ConvSettings(conv)));
  }

  Held operator()(const op::ConvGradInput& transposed) const {
    const Window& window = transposed.conv.window;
    Shape extra;
    for (size_t axis = 0; axis < window.size.size(); ++axis) {
      const int64_t spread = (values_.sizes(in_[0])[axis + 1] - 1) * window.stride[axis] +
                             (window.size[axis] - 1) * window.dilation[axis] + 1;
      extra.push_back(out_[axis + 1] + window.pad[axis] + window.pad_end[axis] - spread);
    }
    OnnxWriter::Settings settings = ConvSettings(transposed.conv);
    settings.emplace_back("output_padding", extra);
    return Images(
        w_.Call("ConvTranspose", {values_.Planar(in_[0]), values_.Planar(in_[1])}, settings));
  }

  Held operator()(const op::Pool& pool) const {
    OnnxWriter::Settings settings = WindowSettings(pool.window);
    if (pool.mode == PoolMode::kMax || pool.mode == PoolMode::kMaxAllTies) {
      settings.emplace_back("dilations", pool.window.dilation);
      return Images(w_.Call("MaxPool", {values_.Planar(in_[0])}, settings));
    }
    if (std::ranges::max(pool.window.dilation) > 1) throw BadInput("it averages a dilated window");
    settings.emplace_back("count_include_pad", int64_t{pool.mode == PoolMode::kAverageWithPadding});
    return Images(w_.Call("AveragePool", {values_.Planar(in_[0])}, settings));
  }

  Held operator()(const op::Lrn& lrn) const {
    const Held& x = values_.held(in_[0]);
    Held y = x;
    if (!IsPixels(in_[0]) || x.sizes.size() != 4) {
      const Sizes sizes = {out_[0], out_[1], 1, 1};
      y = {values_.Plain(in_[0], sizes), sizes};
    }
    // ONNX Runtime refuses an alpha or a beta of 0, with which the layer is a constant factor.
    y.name =
        lrn.alpha == 0 || lrn.beta == 0
            ? w_.Call("Mul", {y.name, w_.Float(std::pow(lrn.k, -lrn.beta))})
            : w_.Call(
                  "LRN", {y.name},
                  {{"size", lrn.size}, {"alpha", lrn.alpha}, {"beta", lrn.beta}, {"bias", lrn.k}});
    return y;
  }

  Held operator()(const op::Solve& /*op*/) const {
    throw BadInput("it solves linear systems, for which ONNX has no operator");
  }

  Held operator()(const op::Rotate& /*op*/) const {
    const int64_t half = out_[3] / 2;
    const std::string low = w_.Slice(Input(0), 3, 0, half);
    const std::string high = w_.Slice(Input(0), 3, half, half);
    const auto times = [&](const std::string& x, int table) {
      return w_.Call("Mul", {x, w_.Reshape(Input(table), {out_[1], 1, half})});
    };
    return Result(w_.Call("Concat",
                          {w_.Call("Sub", {times(low, 1), times(high, 2)}),
                           w_.Call("Add", {times(high, 1), times(low, 2)})},
                          {{"axis", int64_t{3}}}));
  }

  Held operator()(const op::LayerNorm& norm) const {
    if (!norm.centers) {
      const std::string sum =
          w_.Call("ReduceSum", {w_.Call("Mul", {Input(0), Input(0)}), w_.Integers({1})});
      const std::string mean = w_.Call("Div", {sum, w_.Float(static_cast<float>(out_[1]))});
      const std::string root = w_.Call("Sqrt", {w_.Call("Add", {mean, w_.Float(norm.epsilon)})});
      return Result(w_.Call("Mul", {w_.Call("Div", {Input(0), root}), Input(1)}));
    }
    return Result(
        w_.Call("LayerNormalization", {Input(0), Input(1), Input(2)}, {{"epsilon", norm.epsilon}}));
  }

  Held operator()(const op::Attention& attention) const {
    std::vector<TensorType> types;
    types.reserve(in_.size());
    for (const ValueId input : in_) types.push_back({values_.sizes(input)});
    const AttentionLayout at(attention, types);
    // As [N, H, T, D], with each head of k and v once for each head of q that reads it.
    const auto by_head = [&](const AttentionLayout::Part& part) {
      Shape heads(at.q.heads);
      for (int64_t h = 0; h < at.q.heads; ++h) {
        heads[h] = part.start / at.depth + h * part.heads / at.q.heads;
      }
      const std::string all =
          w_.Transpose(Input(part.input),
                       attention.time_major ? std::vector{1, 2, 0, 3} : std::vector{0, 2, 1, 3});
      return w_.Call("Gather", {all, w_.Integers(heads)}, {{"axis", int64_t{1}}});
    };
    const std::string hidden = HiddenKeys(at);
    const auto hide = [&](const std::string& x, float with) {
      return hidden.empty() ? x : w_.Call("Where", {hidden, w_.Float(with), x});
    };
    const std::string scores = w_.Call(
        "Mul", {w_.Call("MatMul", {by_head(at.q), w_.Transpose(by_head(at.k), {0, 1, 3, 2})}),
                w_.Float(attention.scale)});
    // The softmax gives NaN for a query that sees no key, so its weights are hidden as well.
    const std::string weights =
        hide(w_.Call("Softmax", {hide(scores, -std::numeric_limits<float>::infinity())}), 0);
    return Result(
        w_.Transpose(w_.Call("MatMul", {weights, by_head(at.v)}),
                     attention.time_major ? std::vector{2, 0, 1, 3} : std::vector{0, 2, 1, 3}));
  }

  Held operator()(const op::Softmax& /*op*/) const {
    return Result(w_.Call("Softmax", {Input(0)}));
  }

  // Of equal scores ONNX takes the lower index first, so it gets them in reverse.
  Held operator()(const op::TopK& top) const {
    const int64_t classes = values_.sizes(in_[0])[1];
    Shape reversed(static_cast<size_t>(classes));
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    const std::string scores =
        w_.Call("Gather", {Input(0), w_.Integers(reversed)}, {{"axis", int64_t{1}}});
    const std::string places = w_.Call("TopK", {scores, w_.Integers({top.k})}, {}, 1);
    return Result(w_.Cast(w_.Call("Gather", {w_.Integers(reversed), places}), OnnxWriter::kFloat));
  }

 private:
  std::string Input(int index) const {
    return values_.AsFloats(in_[index], values_.Plain(in_[index]));
  }
  Names WithBias(Names operands) const {
    if (in_.size() > 2) operands.push_back(Input(2));
    return operands;
  }
  Held Result(std::string name) const { return {std::move(name), out_}; }
  Held Images(std::string name) const { return {std::move(name), ChannelsFirstSizes(out_), true}; }

  // Booleans that broadcast to the scores [N, H, Tq, Tk]; empty if every query sees every key.
  std::string HiddenKeys(const AttentionLayout& at) const {
    const auto by_key = [&](int input, int64_t keys) {
      return values_.AsFloats(in_[input], values_.Plain(in_[input], {at.sequences, 1, 1, keys}));
    };
    const auto number = [&](int64_t x) { return w_.Float(static_cast<float>(x)); };
    const auto key = [&] { return w_.Count({at.k.steps}); };
    const auto place = [&](const Sizes& sizes) {
      if (!at.offset) return w_.Count(sizes);
      const std::string offset =
          w_.Call("Clip", {Input(*at.offset), number(0), number(at.k.steps - at.q.steps)});
      return w_.Call("Add", {w_.Count(sizes), offset});
    };
    std::string hidden;
    const auto hide = [&](const std::string& comparison, const Names& operands) {
      const std::string more = w_.Call(comparison, operands);
      hidden = hidden.empty() ? more : w_.Call("Or", {hidden, more});
    };
    if (at.settings.causal) hide("Greater", {key(), place({at.q.steps, 1})});
    if (at.settings.window > 0) {
      hide("Greater", {w_.Call("Abs", {w_.Call("Sub", {key(), place({at.q.steps, 1})})}),
                       number(at.settings.window - 1)});
    }
    if (at.lengths) {
      hide("GreaterOrEqual", {key(), w_.Call("Max", {by_key(*at.lengths, 1), number(1)})});
    }
    if (at.mask) hide("Equal", {by_key(*at.mask, at.k.steps), number(0)});
    if (at.segments) {
      // A run's number is the count of the ids so far that differ from the one before.
      const std::string ids = by_key(*at.segments, at.k.steps);
      const std::string before =
          w_.Call("Concat", {w_.Slice(ids, 3, 0, 1), w_.Slice(ids, 3, 0, at.k.steps - 1)},
                  {{"axis", int64_t{3}}});
      const std::string changes = w_.Call("Not", {w_.Call("Equal", {ids, before})});
      const std::string runs =
          w_.Call("CumSum", {w_.Cast(changes, OnnxWriter::kFloat), w_.Integer(3)});
      const std::string own =
          w_.Call("Gather", {runs, w_.Cast(place({at.q.steps}), OnnxWriter::kInt64)},
                  {{"axis", int64_t{3}}});
      hide("Not", {w_.Call("Equal", {runs, w_.Transpose(own, {0, 1, 3, 2})})});
    }
    return hidden;
  }

  // Whether the value is [pixels, C] or [pixels, C, 1] of images that are held as [N, C, S...].
  bool IsPixels(ValueId value) const {
    const Sizes& sizes = values_.sizes(value);
    const Held& x = values_.held(value);
    return x.planar && x.sizes[1] == sizes[1] && (sizes.size() == 2 || sizes[2] == 1);
  }

  std::string Compute(const Instruction& instruction, const Names& earlier) const {
    static const std::map<Operator, const char*> kPlain = {
        {Operator::kNegate, "Neg"},      {Operator::kAbs, "Abs"},      {Operator::kFloor, "Floor"},
        {Operator::kSqrt, "Sqrt"},       {Operator::kExp, "Exp"},      {Operator::kLog, "Log"},
        {Operator::kErf, "Erf"},         {Operator::kCos, "Cos"},      {Operator::kTanh, "Tanh"},
        {Operator::kSigmoid, "Sigmoid"}, {Operator::kRelu, "Relu"},    {Operator::kAdd, "Add"},
        {Operator::kSubtract, "Sub"},    {Operator::kMultiply, "Mul"}, {Operator::kDivide, "Div"},
        {Operator::kMin, "Min"},         {Operator::kMax, "Max"}};
    Names operands;
    for (int i = 0; i < Arity(instruction.op); ++i) {
      operands.push_back(earlier[instruction.operands[i]]);
    }
    switch (instruction.op) {
      case Operator::kConstant:
        return w_.Float(instruction.constant);
      case Operator::kTruncate: {
        const std::string inside =
            w_.Call("Clip", {operands[0], w_.Float(kLeastInteger), w_.Float(kGreatestInteger)});
        return w_.Cast(w_.Cast(inside, OnnxWriter::kInt64), OnnxWriter::kFloat);
      }
      case Operator::kLog1p:
        return w_.Call("Log", {w_.Call("Add", {operands[0], w_.Float(1)})});
      case Operator::kGreater:
        return w_.Cast(w_.Call("Greater", operands), OnnxWriter::kFloat);
      case Operator::kEqual:
        return w_.Cast(w_.Call("Equal", operands), OnnxWriter::kFloat);
      case Operator::kSelect:
        return w_.Call("Where",
                       {w_.Cast(operands[0], OnnxWriter::kBool), operands[1], operands[2]});
      default:
        return w_.Call(kPlain.at(instruction.op), operands);
    }
  }

  const std::vector<ValueId>& in_;
  const Sizes& out_;
  OnnxValues& values_;
  OnnxWriter& w_;
};

}  // namespace

void TranslateOp(const Op& op, const Node& node, OnnxValues& values) {
  values.Hold(node.outputs[0], std::visit(Translator(node, values), op));
}

}  // namespace lionet
