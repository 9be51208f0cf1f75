// The element-wise activations, each under its own type and as a setting of kActivation.
#include "lionet/layer.h"

namespace lionet {
namespace {

// LeCun's scaled tanh, which maps 1 to 1.
Value ScaledTanh(Value x) { return Tanh(x * 0.66666667F) * 1.7159047F; }

Value Activate(Value x, ActivationType type, float negative_slope) {
  switch (type) {
    case SIGMOID:
      return Sigmoid(x);
    case TANH:
      return Tanh(x);
    case STANH:
      return ScaledTanh(x);
    default:
      return negative_slope == 0 ? Relu(x) : Select(Greater(x, 0), x, x * negative_slope);
  }
}

// Without a type, `activation_conf` gives it.
Layer Activation(std::optional<ActivationType> type) {
  return {[type](LayerContext& layer) {
            const LayerProto& conf = layer.conf();
            const Tensor x = layer.SourceShare(0);
            return x.With(Activate(x.value, type.value_or(conf.activation_conf().type()),
                                   conf.relu_conf().negative_slope()));
          },
          Layer::kByFeature};
}

const Registration<Layer> kActivationLayers[] = {
    {{"kActivation", "kCudnnActivation"}, Activation(std::nullopt)},
    {{"kReLU"}, Activation(RELU)},
    {{"kSigmoid"}, Activation(SIGMOID)},
    {{"kTanh"}, Activation(TANH)},
    {{"kSTanh"}, Activation(STANH)},
};

}  // namespace
}  // namespace lionet
