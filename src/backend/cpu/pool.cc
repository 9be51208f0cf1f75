// Pool and PoolGrad, with the channels along the vectors. Both gather: each cell is written once,
// from the cells that it is linked to, so the gradient needs no zeroing and its threads never meet.
#include "backend/cpu/targets.h"

#include "backend/cpu/routine.h"
#include "backend/cpu/window_links.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/pool.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {
namespace {

// Calls `body(links, from, to, lanes)` for each vector of a share of the cells of all images. `to`
// is the vector's offset, and `from` that of the same channels in the first cell that can be read.
template <typename Body>
HWY_INLINE void ForCells(const WindowLinks& links, int64_t channels, int64_t read_floats,
                         Share share, const Body& body) {
  const int64_t cells = links.cells();
  int64_t cell = share.begin % cells;
  int64_t image = share.begin / cells * read_floats;
  for (int64_t to = share.begin * channels; to < share.end * channels; to += channels) {
    const std::span<const Link> linked = links.Of(cell);
    ForVectors(channels,
               [&](int64_t c, int64_t n) HWY_ATTR { body(linked, image + c, to + c, n); });
    if (++cell == cells) {
      cell = 0;
      image += read_floats;
    }
  }
}

HWY_INLINE Vec TapOf(const Link& link) { return hn::BitCast(kFloats, hn::Set(kInts, link.tap)); }

// `in` is input 0, and `read_floats` the size of one of its images.
template <typename Number>
void PoolCellsOf(const Number* in, const WindowLinks& links, PoolMode mode, bool backward,
                 int64_t channels, int64_t read_floats, const Arguments& arguments,
                 const Types& types, Share share) {
  using Links = std::span<const Link>;
  const Numbers out = types.Output(arguments, 0);
  const auto for_cells = [&](const auto& body)
                             HWY_ATTR { ForCells(links, channels, read_floats, share, body); };
  if (mode == PoolMode::kAverage || mode == PoolMode::kAverageWithPadding) {
    for_cells([=](Links linked, int64_t from, int64_t to, int64_t n) HWY_ATTR {
      Vec sum = Splat(0);
      for (const Link& link : linked) {
        sum = hn::MulAdd(Load(in + from + link.offset, n), Splat(link.weight), sum);
      }
      Store(sum, out + to, n);
    });
  } else if (!backward) {
    float* taps = Output(arguments, 1);
    for_cells([=](Links linked, int64_t from, int64_t to, int64_t n) HWY_ATTR {
      Vec best = Load(in + from + linked[0].offset, n);
      Vec tap = TapOf(linked[0]);
      auto numbers = hn::Eq(best, best);
      for (const Link& link : linked.subspan(1)) {
        const Vec value = Load(in + from + link.offset, n);
        tap = hn::IfThenElse(hn::Gt(value, best), TapOf(link), tap);
        best = hn::Max(best, value);
        numbers = hn::And(numbers, hn::Eq(value, value));
      }
      // A NaN wins, so that pooling hides no divergence.
      Store(hn::IfThenElse(numbers, best, hn::NaN(kFloats)), out + to, n);
      if (taps != nullptr) Store(tap, taps + to, n);
    });
  } else if (mode == PoolMode::kMax) {
    const float* taps = Input(arguments, 1);
    for_cells([=](Links linked, int64_t from, int64_t to, int64_t n) HWY_ATTR {
      Vec sum = Splat(0);
      for (const Link& link : linked) {
        const auto tap = hn::BitCast(kInts, Load(taps + from + link.offset, n));
        const auto won = hn::RebindMask(kFloats, hn::Eq(tap, hn::Set(kInts, link.tap)));
        sum = hn::Add(sum, hn::IfThenElseZero(won, Load(in + from + link.offset, n)));
      }
      Store(sum, out + to, n);
    });
  } else {
    const Numbers x = types.Input(arguments, 1);
    const Numbers y = types.Input(arguments, 2);
    for_cells([=](Links linked, int64_t from, int64_t to, int64_t n) HWY_ATTR {
      Vec sum = Splat(0);
      for (const Link& link : linked) {
        const auto ties = hn::Eq(Load(x + to, n), Load(y + from + link.offset, n));
        sum = hn::Add(sum, hn::IfThenElseZero(ties, Load(in + from + link.offset, n)));
      }
      Store(sum, out + to, n);
    });
  }
}

}  // namespace

void PoolCells(const WindowLinks& links, PoolMode mode, bool backward, int64_t channels,
               int64_t read_floats, const Arguments& arguments, const Types& types, Share share) {
  types.Input(arguments, 0).Visit([&](const auto* in) HWY_ATTR {
    PoolCellsOf(in, links, mode, backward, channels, read_floats, arguments, types, share);
  });
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {
namespace {

HWY_EXPORT(PoolCells);

Routine PlanPooling(const op::Pool& pool, const Shape& x, const Shape& y, bool backward,
                    const Types& types, Team team) {
  const int64_t images = x[0];
  const int64_t channels = x.back();
  const int64_t read_floats = ElementCount(backward ? y : x) / images;
  return {[=, mode = pool.mode, links = WindowLinks(pool.window, x, y, backward, pool.mode)](
              const Arguments& arguments) {
    team.For(images * links.cells(), channels * (1 + links.size() / links.cells()),
             [&](Share share) {
               HWY_DYNAMIC_DISPATCH(PoolCells)
               (links, mode, backward, channels, read_floats, arguments, types, share);
             });
  }};
}

}  // namespace

Routine Plan(const op::Pool& pool, const Signature& signature, Team team) {
  return PlanPooling(pool, signature.inputs[0].shape, signature.outputs[0].shape, false,
                     Types(signature), team);
}

Routine Plan(const op::PoolGrad& grad, const Signature& signature, Team team) {
  return PlanPooling(grad.pool, grad.input_shape, signature.inputs[0].shape, true, Types(signature),
                     team);
}

}  // namespace lionet::cpu
#endif
