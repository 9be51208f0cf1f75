// What each op states about itself, besides its shape rule. An op that is left out does not
// compile.
#include <algorithm>

#include "graph/attention.h"
#include "graph/op.h"

namespace lionet {
namespace {

using enum Storage;

struct TraitsTable {
  const std::vector<TensorType>& in;
  const std::vector<TensorType>& out;

  OpTraits operator()(const op::Map& map) const {
    OpTraits traits{{}, std::vector(map.stored(), kEither)};
    for (const TensorType& x : in)
      traits.inputs.push_back(x.dtype == DType::kInt32 ? kInteger : kEither);
    for (const int output : map.integers) traits.outputs.at(output) = kInteger;
    traits.outputs.resize(out.size(), kWide);
    return traits;
  }
  OpTraits operator()(const op::Sum&) const { return {{kEither}, {kWide}}; }
  OpTraits operator()(const op::Transpose&) const { return {{kEither}, {kEither}}; }
  OpTraits operator()(const op::Slice&) const { return {{kEither}, {kEither}}; }
  OpTraits operator()(const op::Concat&) const {
    return {std::vector(in.size(), kEither), {kEither}};
  }
  OpTraits operator()(const op::Gather&) const { return {{kEither, kInteger}, {kEither}}; }
  OpTraits operator()(const op::GatherGrad&) const { return {{kEither, kInteger}, {kWide}}; }
  OpTraits operator()(const op::Crop&) const { return {{kEither, kInteger}, {kEither}}; }
  OpTraits operator()(const op::Resample&) const { return {{kEither, kInteger, kWide}, {kEither}}; }

  // cuBLASLt can write float32, with a bias of the result's type.
  OpTraits operator()(const op::MatMul& product) const {
    const double flops = 2 * Elements(in[0]) * out[0].shape.back();
    if (product.exact) return {{kWide, kWide, kWide}, {kWide}, flops};
    return {{kNarrow, kNarrow, kEither}, {kEither}, flops};
  }
  OpTraits operator()(const op::Conv&) const { return Convolution(3, out[0], in[1]); }
  OpTraits operator()(const op::ConvGradInput&) const { return Convolution(2, in[0], in[1]); }
  OpTraits operator()(const op::ConvGradWeight&) const {
    return {{kNarrow, kNarrow}, {kEither}, Convolution(2, in[0], out[0]).flops};
  }
  OpTraits operator()(const op::Attention& attention) const {
    return Attending(attention, {{}, {kNarrow, kWide}}, 2);
  }
  OpTraits operator()(const op::AttentionGrad& grad) const {
    return Attending(grad, {{kNarrow, kNarrow, kWide}, std::vector(out.size(), kNarrow)}, 4);
  }

  OpTraits operator()(const op::Solve&) const { return {{kWide, kWide}, {kWide}}; }
  OpTraits operator()(const op::Pool&) const { return {{kEither}, {kEither, kInteger}}; }
  OpTraits operator()(const op::PoolGrad& grad) const {
    return {{kEither, grad.pool.mode == PoolMode::kMax ? kInteger : kEither, kEither}, {kEither}};
  }
  OpTraits operator()(const op::Lrn&) const { return {{kEither}, {kEither}}; }
  OpTraits operator()(const op::LrnGrad&) const { return {{kEither, kEither}, {kEither}}; }
  OpTraits operator()(const op::Moments&) const { return {{kEither}, {kWide, kWide, kWide}}; }
  OpTraits operator()(const op::LayerNorm&) const {
    return {{kEither, kWide, kWide}, {kEither, kWide, kWide}};
  }
  OpTraits operator()(const op::LayerNormGrad&) const {
    return {{kEither, kEither, kWide, kWide, kWide}, {kWide, kWide}};
  }
  OpTraits operator()(const op::Rotate&) const { return {{kEither, kWide, kWide}, {kEither}}; }
  OpTraits operator()(const op::Softmax&) const { return {{kEither}, {kEither}}; }
  OpTraits operator()(const op::SoftmaxLoss&) const {
    return {{kEither, kInteger}, {kWide, kWide, kWide}};
  }
  OpTraits operator()(const op::LabelRank&) const { return {{kEither, kInteger}, {kWide}}; }
  OpTraits operator()(const op::TopK&) const { return {{kEither}, {kInteger}}; }
  OpTraits operator()(const op::Widen&) const { return {{kPacked}, {kEither}}; }

  static double Elements(const TensorType& type) { return static_cast<double>(type.elements()); }
  // Each element of y, or of dy, meets one whole filter.
  static OpTraits Convolution(size_t inputs, const TensorType& y, const TensorType& w) {
    return {std::vector(inputs, kNarrow), {kNarrow}, 2 * Elements(y) * (Elements(w) / w.shape[0])};
  }
  // Adds the attention's own inputs. In each of its products, an element of y meets the keys that
  // its query sees, as far as the settings tell.
  OpTraits Attending(const Op& op, OpTraits traits, int products) const {
    const AttentionLayout at(op, in);
    traits.inputs.resize(at.v.input + 1, kNarrow);
    traits.inputs.resize(at.input_count, kInteger);
    const bool causal = at.settings.causal;
    int64_t each = causal ? at.k.steps + 1 : 2 * at.k.steps;
    if (at.settings.window > 0) each = std::min(each, (causal ? 2 : 4) * at.settings.window);
    traits.flops = products * Elements({{at.sequences, at.y.steps, at.y.heads, at.depth}}) * each;
    return traits;
  }
};

}  // namespace

OpTraits TraitsOf(const Op& op, const std::vector<TensorType>& inputs,
                  const std::vector<TensorType>& outputs) {
  return std::visit(TraitsTable{inputs, outputs}, op);
}

int64_t Flops(const Op& op, const std::vector<TensorType>& inputs) {
  return static_cast<int64_t>(TraitsOf(op, inputs, OutputTypes(op, inputs)).flops);
}

}  // namespace lionet
