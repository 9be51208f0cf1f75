// y [N, out] = x W^T + b on the flattened input, or x W + b under `transpose`. For a sequence, and
// under `last_axis`, x [N, ..., in] -> y [N, ..., out].
// Parameters: W [out, in], or [in, out] under `transpose`; b [out].
// Where the net's `lora` names the layer, y gains alpha / rank * dropout(x) A^T B^T, with the
// further parameters A [rank, in] and B [out, rank]. B starts at 0, so the net starts as it was.
#include "base/fail.h"
#include "job/lora.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

// [rows, out].
Value LowRankTerm(LayerContext& layer, const Tensor& x, int64_t out) {
  const LoraProto& conf = layer.job().neuralnet().lora();
  const int64_t rank = conf.rank();
  const int64_t in = x.value.size(-1);
  // A is uniform within 1 / sqrt(in), as in PEFT.
  const Value a = layer.Parameter(
      {.role = "lora_A.weight", .shape = {rank, in}, .fan_in = 3 * in, .is_adapter = true});
  const Value b = layer.Parameter(
      {.role = "lora_B.weight", .shape = {out, rank}, .feature_axis = 0, .is_adapter = true});
  Value rows = x.value;
  if (const float p = conf.dropout_ratio(); p > 0 && layer.training()) {
    rows = rows * Select(Greater(p, layer.Uniform(x)), 0, 1 / (1 - p));
  }
  const Value low = MatMul(Reshape(rows, {-1, in}), a, {.transpose_b = true});
  return MatMul(low * LoraScale(conf), b, {.transpose_b = true});
}

Tensor InnerProduct(LayerContext& layer) {
  const InnerProductProto& conf = layer.conf().innerproduct_conf();
  if (!conf.has_num_output()) {
    throw BadInput(
        "it needs innerproduct_conf {{ num_output: ... }}, as the training data names no classes "
        "or targets to count");
  }
  const Tensor source = layer.Source(0);
  const bool keeps_axes = conf.last_axis() && source.value.rank() > 2;
  const Tensor x = keeps_axes ? ChannelsFirst(source) : layer.FromRows(Rows(source));
  const int64_t in = x.value.size(-1);
  const int64_t out = conf.num_output();
  const bool is_adapted = HasAdapter(layer.job().neuralnet(), layer.conf());
  // An adapter's dropout draws for the whole input, which a split layer cannot number.
  const bool draws = is_adapted && layer.job().neuralnet().lora().dropout_ratio() > 0;
  if (x.feature_axis() == x.value.rank() - 1 && !draws) layer.FeatureShare(out, 1);
  const Value weights =
      layer.Parameter({.role = "weight",
                       .shape = conf.transpose() ? Shape{in, out} : Shape{out, in},
                       .fan_in = in,
                       .feature_axis = conf.transpose() ? 1 : 0,
                       .inputs_first = conf.transpose()});
  MatMulOptions options{.transpose_b = !conf.transpose()};
  if (conf.bias_term()) {
    options.bias = layer.Parameter({.role = "bias", .shape = {out}, .feature_axis = 0});
  } else {
    layer.SkipParameter();  // SINGA demands the block even so.
  }
  Shape shape = x.value.shape();
  shape.back() = -1;
  const Value y = MatMul(Reshape(x.value, {-1, in}), weights, options);
  return x.With(Reshape(is_adapted ? y + LowRankTerm(layer, x, out) : y, shape));
}

const Registration<Layer> kInnerProductLayer(
    {"kInnerProduct"}, {.build = InnerProduct,
                        .split = Layer::kByFeature,
                        .traits = Always({.required = "innerproduct_conf.num_output",
                                          .data_may_size = true,
                                          .takes_adapter = true,
                                          .flow = Flow::kAlongAxis,
                                          .axis = -1})});

}  // namespace
}  // namespace lionet
