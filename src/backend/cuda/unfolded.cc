#include "backend/cuda/unfolded.h"

#include <utility>

#include "backend/cuda/sequence.h"

namespace lionet::cuda {

std::optional<Unfolded> Unfolded::Of(const Signature& convolution,
                                     const kernels::DeviceLimits& limits) {
  constexpr uint64_t kMostBytes = uint64_t{1} << 30;
  const op::Conv* conv = ConvolutionOf(convolution.op);
  if (conv == nullptr || conv->groups > 1 ||
      std::holds_alternative<op::ConvGradInput>(convolution.op)) {
    return std::nullopt;
  }
  const bool forward = std::holds_alternative<op::Conv>(convolution.op);
  const TensorType& x = convolution.inputs[forward ? 0 : 1];
  const TensorType& w = forward ? convolution.inputs[1] : convolution.outputs[0];
  const TensorType& y = forward ? convolution.outputs[0] : convolution.inputs[0];
  const int64_t filters = w.shape[0];
  const int64_t patch = w.elements() / filters;
  const int64_t piece = 16 / static_cast<int64_t>(InfoOf(x.dtype).block_bytes);
  const int64_t pitch = RoundUp(patch, piece);
  const TensorType patches = {{y.elements() / filters, pitch}, x.dtype};
  const bool is_worth_it = x.shape.back() % piece != 0 || patches.elements() <= x.elements();
  if (!is_worth_it || patches.bytes() > kMostBytes) return std::nullopt;

  Unfolded unfolded;
  const uint64_t alignment = convolution.alignment;
  const TensorType padded = {{filters, pitch}, w.dtype};
  const TensorType rows = {{patches.shape[0], filters}, y.dtype};
  Signature& product = unfolded.product_;
  product = convolution;
  product.op = op::MatMul{.transpose_a = !forward, .transpose_b = forward};
  product.inputs[0] = forward ? patches : rows;
  product.inputs[1] = forward ? padded : patches;
  product.outputs[0] = forward ? rows : padded;
  unfolded.plans_ = {kernels::PlanUnfold(conv->window, x, y.shape, pitch, alignment, limits)};
  if (pitch == patch) return unfolded;
  // A filter is an image of one row, which the window covers.
  const Window whole = {{1}, {1}, {0}, {0}, {1}};
  const TensorType filter_rows = {{filters, 1, patch}, w.dtype};
  const Signature cut = {op::Slice{0, patch},
                         {{{filters, pitch, 1}, w.dtype}},
                         {{{filters, patch, 1}, w.dtype}},
                         alignment};
  unfolded.plans_.push_back(
      forward ? kernels::PlanUnfold(whole, filter_rows, {filters, 1, 1}, pitch, alignment, limits)
              : kernels::MakePlan(cut, limits));
  return unfolded;
}

std::unique_ptr<Kernel> Unfolded::Around(std::unique_ptr<Kernel> product,
                                         SharedKernels& shared) const {
  std::vector<std::shared_ptr<Kernel>> copies;
  for (const kernels::Plan& plan : plans_) {
    if (copies.emplace_back(shared.Prepare(plan)) == nullptr) return nullptr;
  }
  const bool pads = copies.size() > 1;
  auto sequence = std::make_unique<Sequence>("unfolded, " + product->implementation());
  if (std::get<op::MatMul>(product_.op).transpose_b) {
    std::vector inputs = {sequence->Reserve(product_.inputs[0].bytes()),
                          pads ? sequence->Reserve(product_.inputs[1].bytes()) : InputAt(1)};
    if (product_.inputs.size() == 3) inputs.push_back(InputAt(2));
    if (pads) sequence->Add(copies[1], {InputAt(1)}, {inputs[1]});
    sequence->Add(copies[0], {InputAt(0)}, {inputs[0]});
    sequence->Add(std::move(product), inputs, {OutputAt(0)});
    return sequence;
  }
  const kernels::Operand patches = sequence->Reserve(product_.inputs[1].bytes());
  const kernels::Operand dw = pads ? sequence->Reserve(product_.outputs[0].bytes()) : OutputAt(0);
  sequence->Add(copies[0], {InputAt(1)}, {patches});
  sequence->Add(std::move(product), {InputAt(0), patches}, {dw});
  if (pads) sequence->Add(copies[1], {dw}, {OutputAt(0)});
  return sequence;
}

}  // namespace lionet::cuda
