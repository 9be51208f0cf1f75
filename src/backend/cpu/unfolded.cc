// X has a row for each output position, and a column for each tap and channel:
//   y = X w'      dw = dy' X      dX = dy w
// With many filters, copying an element is little beside multiplying it. In return the threads can
// share the weights out, where they would else each pass over them all for a few small images.
#include "backend/cpu/unfolded.h"

#include <algorithm>

#include "backend/cpu/panel.h"
#include "backend/cpu/window_links.h"

namespace lionet::cpu {
namespace {

constexpr int64_t kLeastFilters = 128;
// A larger X would go out to memory and back.
constexpr int64_t kMostFloats = 4 << 20;

// From x to X or, if `backward`, from dX to dx, which adds up the copies of each cell.
class Unfolding {
 public:
  Unfolding(const Window& window, const Shape& x, const Shape& y, bool backward, Team team)
      : team_(team),
        backward_(backward),
        links_(window, x, y, backward),
        images_(x[0]),
        channels_(x.back()),
        taps_(ElementCount(window.size)),
        read_floats_((backward ? ElementCount(y) / y.back() * taps_ * channels_ : ElementCount(x)) /
                     images_) {}

  void operator()(const float* from, float* to) const {
    team_.For(images_ * links_.cells(), (backward_ ? 2 : 2 * taps_) * channels_, [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const float* image = from + i / links_.cells() * read_floats_;
        const std::span<const Link> links = links_.Of(i % links_.cells());
        if (backward_) {
          SumCell(image, links, to + i * channels_);
        } else {
          CopyPatch(image, links, to + i * taps_ * channels_);
        }
      }
    });
  }

 private:
  void CopyPatch(const float* image, std::span<const Link> links, float* patch) const {
    if (std::ssize(links) < taps_) std::fill_n(patch, taps_ * channels_, 0.0F);
    for (const Link& link : links) {
      std::copy_n(image + link.offset, channels_, patch + link.tap * channels_);
    }
  }

  void SumCell(const float* patches, std::span<const Link> links, float* cell) const {
    std::fill_n(cell, channels_, 0.0F);
    for (const Link& link : links) {
      AddTo(patches + link.offset * taps_ + link.tap * channels_, channels_, cell);
    }
  }

  Team team_;
  bool backward_;
  WindowLinks links_;
  int64_t images_;
  int64_t channels_;
  int64_t taps_;
  int64_t read_floats_;  // Of an image.
};

// The product of the op's own arguments, with X [rows, patch] in the place of x.
Routine PlanProduct(const Op& op, int64_t rows, int64_t patch, int64_t filters, Team team) {
  const TensorType x = {{rows, patch}};
  const TensorType y = {{rows, filters}};
  const TensorType w = {{filters, patch}};
  const auto plan = [&](op::MatMul product, const TensorType& a, const TensorType& b,
                        const TensorType& c) {
    return Plan(product, {product, {a, b}, {c}}, team);
  };
  if (std::holds_alternative<op::Conv>(op)) return plan({false, true}, x, w, y);
  if (std::holds_alternative<op::ConvGradInput>(op)) return plan({}, y, w, x);
  return plan({true, false}, y, x, w);
}

}  // namespace

std::optional<Routine> PlanUnfolded(const op::Conv& conv, const Shape& x, const Shape& y,
                                    const Signature& signature, Team team) {
  const int64_t rows = ElementCount(y) / y.back();
  const int64_t taps = ElementCount(conv.window.size);
  const int64_t floats = rows * taps * x.back();
  const bool is_x = taps == 1 && ElementCount(conv.window.stride) == 1 && floats == ElementCount(x);
  const bool is_cheap = y.back() >= kLeastFilters && x.back() >= kLine && floats <= kMostFloats;
  if (conv.groups != 1 || !(is_x || is_cheap)) return {};
  Routine product = PlanProduct(signature.op, rows, taps * x.back(), y.back(), team);
  if (is_x) return product;

  const bool backward = std::holds_alternative<op::ConvGradInput>(signature.op);
  const size_t x_input = std::holds_alternative<op::Conv>(signature.op) ? 0 : 1;
  const Unfolding unfold(conv.window, x, y, backward, team);
  const int64_t start = RoundUp(product.scratch_floats, kLine);
  const auto run = [=](const Arguments& arguments) {
    const Buffer patches = arguments.scratch.View(start * sizeof(float), floats * sizeof(float));
    Arguments operands = arguments;
    (backward ? operands.outputs[0] : operands.inputs[x_input]) = patches;
    if (!backward) unfold(Input(arguments, x_input), Data(patches));
    product.run(operands);
    if (backward) unfold(Data(patches), Output(arguments, 0));
  };
  return Routine{run, start + floats, product.implementation + " on patches"};
}

}  // namespace lionet::cpu
