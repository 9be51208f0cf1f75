#include "backend/kernels/depthwise_tiles.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "backend/kernels/epilogue.h"
#include "backend/kernels/ops.h"
#include "base/arithmetic.h"

namespace lionet::kernels {
namespace {

// A thread has its taps in registers, and the kernel is unrolled over its span.
constexpr int64_t kMostTaps = 81;
constexpr int64_t kLargestSpan = 256;
// A group waits while it stages, so a compute unit should have several, of this many threads in
// all.
constexpr int64_t kBusyThreads = 640;
constexpr int64_t kLocalBytesAUnit = 200 << 10;
constexpr int64_t kRegistersAUnit = 65536;
// Every GPU that copies asynchronously lets a group have this much.
constexpr uint64_t kMostDynamicBytes = 72 << 10;

// How one spatial axis is cut, in the kernel's words.
struct Axis {
  int64_t from, to, size, stride, dilation, pad;
  bool backward;  // Whether `to` is of dx.
  int64_t tile = 1;
  int64_t tiles = 1;

  // Pixel i of dx is reached by those of dy from (i + pad - extent) / stride, rounded up, to
  // (i + pad) / stride.
  int64_t extent() const { return (size - 1) * dilation; }
  int64_t lead() const {
    if (!backward) return -pad;
    return pad > extent() ? CeilDiv(pad - extent(), stride) : (pad - extent()) / stride;
  }
  int64_t Reaching(int64_t pixels) const {
    return backward ? std::max<int64_t>(1, (pixels - 1 + pad) / stride - lead() + 1)
                    : (pixels - 1) * stride + extent() + 1;
  }
  int64_t span() const { return Reaching(tile); }
  int64_t patch() const { return Reaching(tile * tiles); }
  int64_t blocks() const { return CeilDiv(to, tile * tiles); }
  double products() const { return static_cast<double>(tile * size) / (backward ? stride : 1); }
};

// A line is a plane of one row. Each way to cut the axis, with tiles of up to `most` pixels.
std::vector<Axis> Cuts(int axis, const Window& window, const Shape& from, const Shape& to,
                       bool backward, int64_t most) {
  const int64_t i = axis + std::ssize(window.size) - 2;
  Axis cut{1, 1, 1, 1, 1, 0, backward};
  if (i >= 0) {
    cut = {from[i + 1],        to[i + 1],     window.size[i], window.stride[i],
           window.dilation[i], window.pad[i], backward};
  }
  std::vector<Axis> cuts;
  const int64_t step = backward ? cut.stride : 1;
  for (cut.tile = step; cut.tile <= most; cut.tile += step) {
    for (cut.tiles = 1; cut.tiles <= std::min<int64_t>(16, CeilDiv(cut.to, cut.tile));
         ++cut.tiles) {
      cuts.push_back(cut);
    }
  }
  return cuts;
}

struct Tiles {
  Axis rows;
  Axis columns;
  int64_t lanes;
  bool of_weight;

  int64_t threads() const { return rows.tiles * columns.tiles * lanes; }
  // Of a buffer: see the kernel. Four a thread are enough for the sums at its end.
  int64_t cells() const {
    const int64_t patch = rows.patch() * columns.patch() * lanes;
    const int64_t block = rows.tile * columns.tile * threads();
    return RoundUp<int64_t>(std::max({of_weight ? patch + block : patch, block, 4 * threads()}), 8);
  }
  // One buffer of floats, or two of 16 bits.
  int64_t bytes() const { return cells() * int64_t{sizeof(float)}; }
  template <typename Member>
  Shape ByAxis(Member member) const {
    return {std::invoke(member, rows), std::invoke(member, columns)};
  }

  // The instructions for an image, counting those that overhang it, and more if too few threads fit
  // a compute unit.
  double Cost(int64_t channels) const {
    constexpr double kStaging = 6;  // For each float of the patch.
    const double each_thread = rows.products() * columns.products() +
                               2.0 * rows.span() * columns.span() + 4.0 * rows.tile * columns.tile;
    const double each_group =
        kStaging * bytes() / sizeof(float) + (each_thread + 50) * RoundUp<int64_t>(threads(), 32);
    const double resident = static_cast<double>(kLocalBytesAUnit) / bytes() * threads();
    return each_group * rows.blocks() * columns.blocks() * CeilDiv(channels, lanes) *
           std::max(1.0, kBusyThreads / resident);
  }
};

// A CPU's compiler takes long over unrolled code, so there a tile is small.
std::optional<Tiles> ChooseTiles(const Window& window, const Shape& from, const Shape& to,
                                 uint64_t most_bytes, const Planner& planner) {
  const bool backward = std::holds_alternative<op::ConvGradInput>(planner.signature().op);
  const bool of_weight = std::holds_alternative<op::ConvGradWeight>(planner.signature().op);
  const DeviceLimits& limits = planner.limits();
  const int64_t channels = to.back();
  const std::vector<Axis> across = Cuts(1, window, from, to, backward, limits.is_gpu ? 8 : 3);
  std::optional<Tiles> best;
  for (const Axis& rows : Cuts(0, window, from, to, backward, limits.is_gpu ? 4 : 2)) {
    for (const Axis& columns : across) {
      for (const int64_t lanes : {32, 16}) {
        const Tiles tiles{rows, columns, std::min(lanes, CeilPowerOfTwo(channels)), of_weight};
        const bool fits = tiles.threads() <= planner.GroupSize() &&
                          std::cmp_less_equal(tiles.bytes(), most_bytes) &&
                          rows.span() * columns.span() <= kLargestSpan;
        if (fits && (!best || tiles.Cost(channels) < best->Cost(channels))) best = tiles;
      }
    }
  }
  return best;
}

bool AddTiles(const op::Conv& conv, const Shape& x, const Shape& y, bool has_bias,
              const std::optional<Epilogue>& epilogue, Planner& planner) {
  const int64_t channels = x.back();
  const int64_t taps = ElementCount(conv.window.size);
  if (conv.groups == 1 || conv.groups != channels || y.back() != channels || x.size() > 4 ||
      taps > kMostTaps) {
    return false;
  }
  const bool of_input = std::holds_alternative<op::ConvGradInput>(planner.signature().op);
  const bool of_weight = std::holds_alternative<op::ConvGradWeight>(planner.signature().op);
  const DeviceLimits& limits = planner.limits();
  const bool async = limits.capability >= 80 && planner.Widest(channels) == 8;
  const std::optional<Tiles> tiles =
      ChooseTiles(conv.window, of_input ? y : x, of_input ? x : y,
                  async ? kMostDynamicBytes : limits.local_memory, planner);
  if (!tiles) return false;

  const int64_t across = CeilDiv(channels, tiles->lanes);
  const int64_t blocks = x[0] * tiles->rows.blocks() * tiles->columns.blocks();
  // A thread reads or writes all its taps once, so there are only as many groups as run at a time.
  const int64_t registers = taps + tiles->rows.tile * tiles->columns.tile + (epilogue ? 70 : 45);
  const int64_t resident = std::clamp<int64_t>(
      std::min(kRegistersAUnit / (registers * RoundUp<int64_t>(tiles->threads(), 64)),
               kLocalBytesAUnit / tiles->bytes()),
      1, 16);
  const int64_t groups = resident * limits.compute_units;
  const int64_t slots = CeilDiv(blocks, CeilDiv(blocks, std::max<int64_t>(1, groups / across)));
  std::vector<std::string_view> files = {"depthwise_tiles"};
  if (epilogue) files.insert(files.begin(), {"random", "map", "epilogue"});
  Source source = Source("depthwise_tiles", files)
                      .Define("IMAGES", x[0])
                      .Define("CHANNELS", channels)
                      .Define("TAPS", taps)
                      .Define("STAGED", planner.Widest(channels))
                      .Define("LANES", tiles->lanes)
                      .Define("SLOTS", slots)
                      .Define("RESIDENT", resident)
                      .Define("CELLS", tiles->cells())
                      .Define("ASYNC", async ? 1 : 0)
                      .Dynamic(async ? tiles->bytes() : 0)
                      .DefineByAxis("FROM", tiles->ByAxis(&Axis::from))
                      .DefineByAxis("TO", tiles->ByAxis(&Axis::to))
                      .DefineByAxis("SIZE", tiles->ByAxis(&Axis::size))
                      .DefineByAxis("STRIDE", tiles->ByAxis(&Axis::stride))
                      .DefineByAxis("DILATION", tiles->ByAxis(&Axis::dilation))
                      .DefineByAxis("PAD", tiles->ByAxis(&Axis::pad))
                      .DefineByAxis("TILE", tiles->ByAxis(&Axis::tile))
                      .DefineByAxis("TILES", tiles->ByAxis(&Axis::tiles))
                      .DefineByAxis("LEAD", tiles->ByAxis(&Axis::lead))
                      .DefineByAxis("SPAN", tiles->ByAxis(&Axis::span))
                      .DefineByAxis("PATCH", tiles->ByAxis(&Axis::patch));
  const int64_t start = of_weight ? planner.ReserveScratch(slots * taps * channels) : 0;
  if (of_weight) {
    source.Define("GRAD_WEIGHT").Input("tiled", 0).Input("from", 1).Scratch("partials", start);
  } else {
    source.Input("from", 0).Input("w", 1);
    if (!epilogue) source.Output("tiled", 0);
    if (of_input) source.Define("GRAD_INPUT");
    if (has_bias) source.Define("BIASES").Input("bias", 2);
  }
  planner.set_implementation(fmt::format("depthwise {}x{} by {}x{}x{}", tiles->rows.tile,
                                         tiles->columns.tile, tiles->rows.tiles,
                                         tiles->columns.tiles, tiles->lanes));
  if (epilogue) {
    // Narrow runs leave the registers to the taps.
    epilogue->Define(planner.Width(channels), {{0, "held[lane]"}}, {}, source);
    epilogue->Launch(source, slots * across, static_cast<int>(tiles->threads()), slots, planner);
    return true;
  }
  planner.AddGroups(source, slots * across, static_cast<int>(tiles->threads()));
  if (!of_weight) return true;
  AddReduction(Source("reduce", {"depthwise_tiles", "reduce"})
                   .Define("CHANNELS", channels)
                   .Define("TAPS", taps)
                   .Scratch("shares", start)
                   .Output("dw", 0),
               {slots, taps * channels, taps * channels}, planner);
  return true;
}

}  // namespace

bool AddDepthwiseTiles(const op::Conv& conv, const Shape& x, const Shape& y, Planner& planner) {
  return AddTiles(conv, x, y, planner.signature().inputs.size() == 3, std::nullopt, planner);
}

bool AddDepthwiseChain(const Chain& chain, Planner& planner) {
  const auto* grad = std::get_if<op::ConvGradInput>(&chain.first.op);
  const op::Conv* conv = grad != nullptr ? &grad->conv : std::get_if<op::Conv>(&chain.first.op);
  if (conv == nullptr) return false;
  const Shape& from = planner.input(0);
  const Shape& to = planner.output(0);
  std::optional<Epilogue> epilogue = Epilogue::Of(chain, ElementCount(to) / to.back(), to.back());
  if (!epilogue) return false;
  epilogue->StoreResult();
  return AddTiles(*conv, grad != nullptr ? to : from, grad != nullptr ? from : to,
                  chain.first.inputs.size() == 3, epilogue, planner);
}

}  // namespace lionet::kernels
