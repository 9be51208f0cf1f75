// The plans of pooling and convolution, which share window.cl.
#include <algorithm>

#include "backend/kernels/convolution.h"
#include "backend/kernels/depthwise_tiles.h"
#include "backend/kernels/gemm.h"
#include "backend/kernels/ops.h"
#include "base/arithmetic.h"
#include "graph/pointwise.h"

namespace lionet::kernels {
namespace {

int64_t Pixels(const Shape& image) { return ElementCount(image) / image.back(); }

// A thread for each few channels of each pixel of output 0.
void AddPixelKernel(const Source& source, int64_t run, Planner& planner) {
  const int64_t count = ElementCount(planner.output(0));
  planner.AddElementwise(source, count, planner.Width(run, count));
}

// A convolution, whichever of its three ops is being planned.
struct Convolution {
  const op::Conv& op;
  const Shape& x;
  const Shape& y;

  int64_t channels() const { return x.back() / op.groups; }
  int64_t filters() const { return y.back() / op.groups; }
  int64_t patch() const { return ElementCount(op.window.size) * channels(); }

  bool is_depthwise() const { return op.groups > 1 && channels() == 1; }
  int64_t depthwise_run() const { return filters() == 1 ? x.back() : 1; }

  Source Depthwise(std::string_view entry) const {
    return WindowSource(entry, {"depthwise"}, op.window, x, y);
  }
  Gemm Implicit(std::string_view direction, const Product& product) const {
    Source layout = WindowSource("gemm", {"conv", "gemm"}, op.window, x, y);
    return {"implicit gemm", layout.Define("GROUPS", op.groups).Define(direction), product};
  }
};

Gemm PhasedGradInput(const Convolution& c, const Planner& planner) {
  const Factor dy = {true, planner.Width(c.filters())};
  const Factor w = {false, planner.Width(c.channels())};
  Product product = {c.op.groups, c.x[0], c.channels(), c.filters(), dy, w};
  const Window& window = c.op.window;
  Shape periods;
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    const int64_t period = window.dilation[axis] == 1 ? window.stride[axis] : 1;
    periods.push_back(period);
    product.batch *= std::min(period, c.x[axis + 1]);
    product.m *= CeilDiv(c.x[axis + 1], period);
    product.k *= CeilDiv(window.size[axis], period);
  }
  Gemm gemm = c.Implicit("GRAD_INPUT", product);
  gemm.layout.DefineByAxis("PERIOD", periods);
  return gemm;
}

// The implicit product mostly multiplies zeros if x is much larger than y, and fills few of a
// tile's columns if x has few channels. Then it is faster to store the gradient of every patch, and
// fold the patches into dx.
void AddGradInput(const Convolution& c, Planner& planner) {
  const DeviceLimits& limits = planner.limits();
  const Gemm phased = PhasedGradInput(c, planner);
  Gemm patches = DenseGemm({}, 1, Pixels(c.y), c.patch(), c.filters(), planner);
  const int64_t floats = Pixels(c.y) * c.patch();
  if (c.op.groups > 1 || floats > kMostScratchFloats ||
      ProductCycles(phased.product, limits) <
          ProductCycles(patches.product, limits) + SecondPassCycles(floats, limits)) {
    AddGemm(phased, planner);
    return;
  }
  const int64_t start = planner.ReserveScratch(floats);
  patches.name = "folded gemm";
  AddGemm(patches, planner, start);
  AddPixelKernel(WindowSource("fold", {"fold"}, c.op.window, c.x, c.y)
                     .Scratch("patches", start)
                     .Output("dx", 0),
                 c.channels(), planner);
}

// False unless the device has tensor cores for it, and channels come in pieces of 16 bytes.
bool AddTensorGradWeight(const Convolution& c, Planner& planner) {
  const DeviceLimits& limits = planner.limits();
  constexpr int kThreads = 128;
  if (limits.capability < 80 || limits.group_size < kThreads || c.op.groups > 1 ||
      planner.Widest(c.channels()) < 8 || planner.Widest(c.filters()) < 8) {
    return false;
  }
  const auto span = RoundUp<int64_t>(CeilDiv(c.filters(), CeilDiv<int64_t>(c.filters(), 64)), 16);
  const int64_t tiles = CeilDiv<int64_t>(c.patch(), 64) * CeilDiv(c.filters(), span);
  // Four groups fit a multiprocessor. Each writes its share, which a few steps would not be worth.
  const int64_t splits =
      std::max<int64_t>(1, std::min(4 * limits.compute_units / tiles, Pixels(c.y) / 256));
  const int64_t weights = c.filters() * c.patch();
  const int64_t partials = planner.ReserveScratch(splits * weights);
  planner.AddGroups(
      WindowSource("tensor_grad_weight", {"tensor_grad_weight"}, c.op.window, c.x, c.y)
          .Define("PIXELS", Pixels(c.y))
          .Define("SPAN", span)
          .Define("SPLITS", splits)
          .Dynamic(sizeof(uint16_t) * 3 * 64 * (64 + span + 16))
          .Input("dy", 0)
          .Input("x", 1)
          .Scratch("partials", partials),
      tiles * splits, kThreads);
  AddReduction(Source("reduce", {"sum", "reduce"})
                   .Define("TERMS", splits)
                   .Define("INNER", weights)
                   .Scratch("x", partials)
                   .Output("y", 0),
               {splits, weights, weights}, planner);
  return true;
}

}  // namespace

std::optional<Signature> ProductOf(const Signature& signature) {
  if (std::holds_alternative<op::MatMul>(signature.op)) return signature;
  const op::Conv* conv = ConvolutionOf(signature.op);
  if (conv == nullptr || !IsPointwise(*conv)) return std::nullopt;
  // Images are [pixels, channels], and filters are [F, C].
  Signature product = signature;
  product.op = op::MatMul{.transpose_a = std::holds_alternative<op::ConvGradWeight>(signature.op),
                          .transpose_b = std::holds_alternative<op::Conv>(signature.op)};
  const auto flatten = [](TensorType& type) {
    type.shape = {type.elements() / type.shape.back(), type.shape.back()};
  };
  flatten(product.inputs[0]);
  flatten(product.inputs[1]);
  flatten(product.outputs[0]);
  return product;
}

Source WindowSource(std::string_view entry, std::vector<std::string_view> files,
                    const Window& window, const Shape& x, const Shape& y) {
  const Shape in(x.begin() + 1, x.end() - 1);
  const Shape out(y.begin() + 1, y.end() - 1);
  Shape padded;
  Shape covers;
  for (size_t axis = 0; axis < in.size(); ++axis) {
    const int64_t extent = (window.size[axis] - 1) * window.dilation[axis] + 1;
    const int64_t end = (out[axis] - 1) * window.stride[axis] + extent;
    padded.push_back(window.pad[axis] > 0 || end > in[axis] ? 1 : 0);
    covers.push_back(std::min(out[axis], CeilDiv(extent, window.stride[axis])));
  }
  files.insert(files.begin(), "window");
  return Source(entry, std::move(files))
      .Define("AXES", std::ssize(in))
      .Define("CHANNELS", x.back())
      .Define("FILTERS", y.back())
      .Define("TAPS", ElementCount(window.size))
      .Define("ALL_COVERS", ElementCount(covers))
      .DefineByAxis("IN", in)
      .DefineByAxis("OUT", out)
      .DefineByAxis("SIZE", window.size)
      .DefineByAxis("STRIDE", window.stride)
      .DefineByAxis("PAD", window.pad)
      .DefineByAxis("DILATION", window.dilation)
      .DefineByAxis("PADDED", padded)
      .DefineByAxis("COVERS", covers);
}

Plan PlanUnfold(const Window& window, const TensorType& x, const Shape& y, int64_t pitch,
                uint64_t alignment, const DeviceLimits& limits) {
  const Signature signature = {op::Conv{window}, {x}, {{{Pixels(y), pitch}, x.dtype}}, alignment};
  Planner planner(signature, limits);
  // Where channels come one at a time, a warp's loads should be near each other.
  const int piece = planner.Widest(x.shape.back());
  const int width = std::min(planner.Widest(pitch), std::max(piece, 2));
  int64_t repeats = 32 / width;
  while (y[y.size() - 2] % repeats != 0) --repeats;
  planner.AddElementwise(WindowSource("unfold", {"unfold"}, window, x.shape, y)
                             .Define("PITCH", pitch)
                             .Define("REPEATS", repeats)
                             .Define("PIECE", std::min(width, piece))
                             .Input("x", 0)
                             .Output("patches", 0),
                         Pixels(y) / repeats * pitch, width);
  return planner.plan();
}

void PlanOp(const op::Pool& pool, Planner& planner) {
  Source source = WindowSource("pool", {"pool"}, pool.window, planner.input(0), planner.output(0));
  source.Define("MODE", static_cast<int>(pool.mode)).Input("x", 0).Output("y", 0);
  if (pool.mode == PoolMode::kMax) source.Output("taps", 1);
  AddPixelKernel(source, planner.input(0).back(), planner);
}

void PlanOp(const op::PoolGrad& grad, Planner& planner) {
  const op::Pool& pool = grad.pool;
  Source source =
      WindowSource("pool_grad", {"pool"}, pool.window, grad.input_shape, planner.input(0));
  source.Define("MODE", static_cast<int>(pool.mode)).Input("dy", 0).Output("dx", 0);
  if (pool.mode == PoolMode::kMax) source.Input("taps", 1);
  if (pool.mode == PoolMode::kMaxAllTies) source.Input("x", 1).Input("y", 2);
  AddPixelKernel(source, grad.input_shape.back(), planner);
}

void PlanOp(const op::Conv& conv, Planner& planner) {
  const Convolution c = {conv, planner.input(0), planner.output(0)};
  if (AddDepthwiseTiles(c.op, c.x, c.y, planner)) return;
  if (IsPointwise(c.op)) {
    AddGemm(DenseGemm({.transpose_b = true}, 1, Pixels(c.y), c.filters(), c.channels(), planner),
            planner);
  } else if (c.is_depthwise()) {
    Source source = c.Depthwise("depthwise").Input("x", 0).Input("w", 1).Output("y", 0);
    if (planner.signature().inputs.size() == 3) source.Define("BIASES").Input("bias", 2);
    AddPixelKernel(source, c.depthwise_run(), planner);
  } else {
    const Factor x = {true, planner.Width(c.channels())};
    const Factor w = {true, planner.Width(c.patch())};
    AddGemm(c.Implicit("FORWARD", {conv.groups, Pixels(c.y), c.filters(), c.patch(), x, w}),
            planner);
  }
}

void PlanOp(const op::ConvGradInput& grad, Planner& planner) {
  const Convolution c = {grad.conv, grad.input_shape, planner.input(0)};
  if (AddDepthwiseTiles(c.op, c.x, c.y, planner)) return;
  if (IsPointwise(c.op)) {
    AddGemm(DenseGemm({}, 1, Pixels(c.x), c.channels(), c.filters(), planner), planner);
  } else if (c.is_depthwise()) {
    AddPixelKernel(c.Depthwise("depthwise_grad_input").Input("dy", 0).Input("w", 1).Output("dx", 0),
                   c.depthwise_run(), planner);
  } else {
    AddGradInput(c, planner);
  }
}

void PlanOp(const op::ConvGradWeight& grad, Planner& planner) {
  const Convolution c = {grad.conv, planner.input(1), planner.input(0)};
  if (AddDepthwiseTiles(c.op, c.x, c.y, planner) || AddTensorGradWeight(c, planner)) return;
  if (IsPointwise(c.op)) {
    AddGemm(DenseGemm({.transpose_a = true}, 1, c.filters(), c.channels(), Pixels(c.y), planner),
            planner);
  } else if (c.is_depthwise()) {
    planner.set_implementation("depthwise_grad_weight");
    AddReduction(WindowSource("reduce", {"depthwise", "reduce"}, c.op.window, c.x, c.y)
                     .Input("dy", 0)
                     .Input("x", 1)
                     .Output("dw", 0),
                 {Pixels(c.y), ElementCount(planner.output(0)), c.depthwise_run()}, planner);
  } else {
    const Factor dy = {false, planner.Width(c.filters())};
    const Factor x = {false, planner.Width(c.channels())};
    AddGemm(
        c.Implicit("GRAD_WEIGHT", {grad.conv.groups, c.filters(), c.patch(), Pixels(c.y), dy, x}),
        planner);
  }
}

}  // namespace lionet::kernels
