// The element-wise activations, each under its own type and as a setting of kActivation.
#include "lionet/layer.h"

namespace lionet {
namespace {

// LeCun's scaled tanh, which maps 1 to 1.
Value ScaledTanh(Value x) { return Tanh(x * 0.66666667F) * 1.7159047F; }

Value HardSigmoid(Value x) { return Min(Relu(x + 3), 6) / 6; }

// `slope` is a ReLU's on negative numbers, where `relu_conf` does not give one.
Value Activate(Value x, ActivationType type, const LayerProto& conf, float slope) {
  if (conf.relu_conf().has_negative_slope()) slope = conf.relu_conf().negative_slope();
  switch (type) {
    case SIGMOID:
      return Sigmoid(x);
    case TANH:
      return Tanh(x);
    case STANH:
      return ScaledTanh(x);
    case GELU:
      return conf.gelu_conf().tanh() ? GeluTanh(x) : Gelu(x);
    case SILU:
      return Silu(x);
    case HARD_SWISH:
      return x * HardSigmoid(x);
    case HARD_SIGMOID:
      return HardSigmoid(x);
    default:
      return slope == 0 ? Relu(x) : LeakyRelu(x, slope);
  }
}

// Without a type, `activation_conf` gives it.
Layer Activation(std::optional<ActivationType> type, float slope = 0) {
  const auto build = [type, slope](LayerContext& layer) {
    const LayerProto& conf = layer.conf();
    const Tensor x = layer.SourceShare(0);
    return x.With(Activate(x.value, type.value_or(conf.activation_conf().type()), conf, slope));
  };
  return {
      .build = build, .split = Layer::kByFeature, .traits = Always({.flow = Flow::kElementwise})};
}

const Registration<Layer> kActivationLayers[] = {
    {{"kActivation"}, Activation(std::nullopt)},
    {{"kReLU"}, Activation(RELU)},
    {{"kLeakyReLU"}, Activation(RELU, 0.01F)},
    {{"kGELU"}, Activation(GELU)},
    {{"kSiLU"}, Activation(SILU)},
    {{"kHardSwish"}, Activation(HARD_SWISH)},
    {{"kHardSigmoid"}, Activation(HARD_SIGMOID)},
    {{"kSigmoid"}, Activation(SIGMOID)},
    {{"kTanh"}, Activation(TANH)},
    {{"kSTanh"}, Activation(STANH)},
};

}  // namespace
}  // namespace lionet
