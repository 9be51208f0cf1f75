// The channels lie across the lanes. A thread takes a band of rows of one image, for a block of
// channels, and copies what its windows cover into planes of floats, one for each vector of
// channels, with the padding written out. A plane fits L1, and all three directions are one loop:
//   out[i] = sum over j of plane[starts[i] + steps[j]] * weights[j]
// For y, i is a position and j a tap. For dw, they change places, and the weights are dy. For dx,
// the plane is dy with zeros between its cells for a stride, and the taps run backwards.
#include "backend/cpu/depthwise.h"

#include "backend/cpu/targets.h"

#include <algorithm>
#include <vector>

#include "backend/cpu/axes.h"
#include "backend/cpu/blocks.h"
#include "backend/cpu/panel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/depthwise.cc"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockChannels = 128;
constexpr int64_t kPlaneCells = 384;
// Each sum also takes a general register.
constexpr int kMostSums = 9;
// Of dw, unless there are fewer bands.
constexpr int64_t kLeastTasks = 64;

// `count` sums stay in registers while each weight is loaded once. All are whole vectors.
template <int kSums = kMostSums>
HWY_NOINLINE void CorrelateTile(const float* plane, const std::ptrdiff_t* starts, int64_t count,
                                std::span<const std::ptrdiff_t> steps, const float* weights,
                                float* out) {
  if constexpr (kSums > 1) {
    if (count < kSums) return CorrelateTile<kSums - 1>(plane, starts, count, steps, weights, out);
  }
  std::array<const float*, kSums> cells;
  Vec sums[kSums];
  HWY_UNROLL(9)
  for (int i = 0; i < kSums; ++i) {
    cells[i] = plane + starts[i];
    sums[i] = Splat(0);
  }
  for (const std::ptrdiff_t step : steps) {
    const Vec weight = Load(weights);
    weights += kLanes;
    HWY_UNROLL(9)
    for (int i = 0; i < kSums; ++i) sums[i] = hn::MulAdd(Load(cells[i] + step), weight, sums[i]);
  }
  HWY_UNROLL(9)
  for (int i = 0; i < kSums; ++i) Store(sums[i], out + i * kLanes);
}

// The tiles are about equal, as a few sums alone would wait for their own additions.
void Correlate(const float* plane, std::span<const std::ptrdiff_t> starts,
               std::span<const std::ptrdiff_t> steps, const float* weights, float* out) {
  const int64_t count = std::ssize(starts);
  const int64_t tiles = CeilDiv(count, kMostSums);
  const int64_t larger_end = count % tiles * (count / tiles + 1);
  for (int64_t i = 0, size = count / tiles; i < count;) {
    const int64_t sums = size + (i < larger_end ? 1 : 0);
    CorrelateTile(plane, &starts[i], sums, steps, weights, out + i * kLanes);
    i += sums;
  }
}

// One spatial axis, from the tensor that is read to the one that the windows stand for.
struct Extent {
  int64_t read = 1;
  int64_t positions = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
  int64_t spacing = 1;  // Between the tensor's cells, in a plane.

  int64_t Covered(int64_t count) const { return (count - 1) * stride + (taps - 1) * dilation + 1; }

  // For each place of a whole plane, its cell of the tensor, or -1.
  Offsets Sources() const {
    Offsets sources(Covered(positions), -1);
    for (int64_t cell = 0; cell < read; ++cell) {
      const int64_t place = pad + cell * spacing;
      if (place >= 0 && place < std::ssize(sources)) sources[place] = cell;
    }
    return sources;
  }
};

// `back` counts the axes from the last one.
Extent ExtentOf(const Window& window, const Shape& x, const Shape& y, size_t back, bool of_input) {
  if (back >= window.size.size()) return {};
  const size_t i = window.size.size() - 1 - back;
  const int64_t taps = window.size[i];
  const int64_t dilation = window.dilation[i];
  if (!of_input) return {x[i + 1], y[i + 1], taps, window.stride[i], dilation, window.pad[i], 1};
  const int64_t pad = (taps - 1) * dilation - window.pad[i];
  return {y[i + 1], x[i + 1], taps, 1, dilation, pad, window.stride[i]};
}

class Depthwise {
 public:
  Depthwise(const Window& window, const Shape& x, const Shape& y, const Signature& signature,
            Team team)
      : team_(team),
        types_(signature),
        of_input_(std::holds_alternative<op::ConvGradInput>(signature.op)),
        of_weights_(std::holds_alternative<op::ConvGradWeight>(signature.op)),
        channels_(x.back()),
        down_(ExtentOf(window, x, y, 1, of_input_)),
        across_(ExtentOf(window, x, y, 0, of_input_)),
        source_rows_(down_.Sources()),
        source_columns_(across_.Sources()),
        band_rows_(BandRows()),
        bands_(x[0] * CeilDiv(down_.positions, band_rows_)),
        blocks_(static_cast<int>(CeilDiv(channels_, kBlockChannels))),
        parts_(static_cast<int>(std::min(bands_, CeilDiv(kLeastTasks, blocks_)))),
        positions_(Enumerate({{band_rows_, down_.stride * width() * kLanes},
                              {across_.positions, across_.stride * kLanes}})),
        taps_(Enumerate({{down_.taps, down_.dilation * width() * kLanes},
                         {across_.taps, across_.dilation * kLanes}})),
        deck_(team, (of_weights_ ? parts_ : bands_) * blocks_,
              (of_weights_ ? bands_ / parts_ : 1) * std::ssize(positions_) * channels_ / blocks_ *
                  (2 + taps() / kProductsAFloat)) {
    if (of_input_) std::ranges::reverse(taps_);
  }

  int64_t scratch_floats() const {
    return deck_.threads() * thread_floats() + (of_weights_ ? parts_ : 1) * filter_floats();
  }

  // The scratch ends in the filters as [vector, tap, lane], or in each part's sums of dw.
  void operator()(const Arguments& arguments) const {
    float* const filters = Data(arguments.scratch) + deck_.threads() * thread_floats();
    if (!of_weights_) {
      ForVectorsOfFilters(1, [&](int64_t channel, int64_t lanes) HWY_ATTR {
        TransposeBlock(types_.Input(arguments, 1) + channel * taps(), taps(), lanes, taps(),
                       filters + channel * taps(), kLanes);
      });
    }
    deck_.Deal([&](Share piece, int thread) HWY_ATTR {
      float* const space = Data(arguments.scratch) + thread * thread_floats();
      for (int64_t item = piece.begin; item < piece.end; ++item) {
        const Share lines =
            Cut(CeilDiv(channels_, kLine), blocks_, static_cast<int>(item % blocks_));
        const Share channels = {0, lines.begin * kLine, std::min(lines.end * kLine, channels_)};
        const int64_t outer = item / blocks_;
        if (of_weights_) {
          SumPart(arguments, static_cast<int>(outer), channels, space,
                  filters + outer * filter_floats());
        } else {
          Convolve(arguments, BandAt(outer), channels, space, filters);
        }
      }
    });
    if (!of_weights_) return;
    ForVectorsOfFilters(parts_, [&](int64_t channel, int64_t lanes) HWY_ATTR {
      float* const total = filters + channel * taps();
      for (int part = 1; part < parts_; ++part) {
        AddTo(total + part * filter_floats(), taps() * kLanes, total);
      }
      TransposeBlock(total, kLanes, taps(), lanes, types_.Output(arguments, 0) + channel * taps(),
                     taps());
    });
  }

 private:
  struct Band {
    int64_t image = 0;
    Share rows;
    int64_t first_cell = 0;  // Among the positions of all images.
    int64_t cells = 0;
  };

  int64_t width() const { return std::ssize(source_columns_); }
  int64_t taps() const { return down_.taps * across_.taps; }
  int64_t filter_floats() const { return RoundUp(channels_, kLine) * taps(); }
  // An odd number of vectors, so that the planes do not evict each other while they are filled.
  int64_t plane_floats() const { return (down_.Covered(band_rows_) * width() | 1) * kLanes; }
  int64_t band_floats() const { return (std::ssize(positions_) | 1) * kLanes; }
  int64_t planes() const { return CeilDiv(std::min(channels_, kBlockChannels), kLanes); }
  int64_t thread_floats() const {
    return Apart(planes() * (plane_floats() + band_floats()) + taps() * kLanes);
  }

  // Neighbouring bands both copy the rows between them, so a band is at least as high as a window.
  int64_t BandRows() const {
    const int64_t rows = std::max(down_.taps, kPlaneCells / width() / down_.stride);
    return CeilDiv(down_.positions, CeilDiv(down_.positions, rows));
  }

  Band BandAt(int64_t index) const {
    const int64_t each = CeilDiv(down_.positions, band_rows_);
    const Share rows = All(down_.positions).From(index % each * band_rows_).First(band_rows_);
    return {index / each, rows, (index / each * down_.positions + rows.begin) * across_.positions,
            rows.size() * across_.positions};
  }

  template <typename Body>
  void ForVectorsOfFilters(int copies, const Body& body) const {
    team_.For(CeilDiv(channels_, kLanes), copies * taps() * kLanes, [&](Share share) HWY_ATTR {
      for (int64_t c = share.begin * kLanes; c < share.end * kLanes; c += kLanes) {
        body(c, std::min(kLanes, channels_ - c));
      }
    });
  }

  // Deals the vectors of a cell out to planes that are `apart`. With a block of the channels the
  // walk has gaps, which the processor's prefetchers do not cross.
  template <typename Number>
  static HWY_INLINE void Deal(const Number* cell, int64_t count, int64_t ahead, float* to,
                              int64_t apart) {
    ForVectors(count, [&](int64_t c, int64_t n) HWY_ATTR {
      hwy::Prefetch(cell + c + ahead);
      Store(Load(cell + c, n), to);
      to += apart;
    });
  }

  void FillPlanes(Numbers tensor, const Band& band, Share channels, float* planes) const {
    const int64_t apart = plane_floats();
    const int64_t count = channels.size();
    const int64_t pitch = channels_;
    const auto rows = std::span(source_rows_)
                          .subspan(band.rows.begin * down_.stride, down_.Covered(band.rows.size()));
    tensor.Visit([&](const auto* data) HWY_ATTR {
      float* to = planes;
      for (const std::ptrdiff_t row : rows) {
        const int64_t first = (band.image * down_.read + row) * across_.read;
        for (const std::ptrdiff_t column : source_columns_) {
          if (row >= 0 && column >= 0) {
            Deal(data + (first + column) * pitch + channels.begin, count, 8 * pitch, to, apart);
          } else {
            for (int64_t v = 0; v * kLanes < count; ++v) Store(Splat(0), to + v * apart);
          }
          to += kLanes;
        }
      }
    });
  }

  void Convolve(const Arguments& arguments, const Band& band, Share channels, float* space,
                const float* filters) const {
    FillPlanes(types_.Input(arguments, 0), band, channels, space);
    float* const sums = space + planes() * plane_floats();
    const int64_t apart = band_floats();
    const Numbers bias = types_.Input(arguments, 2);
    std::array<float, kBlockChannels> shifts = {};
    if (bias) CopyNumbers(bias + channels.begin, channels.size(), shifts.data());
    for (int64_t v = 0; v * kLanes < channels.size(); ++v) {
      Correlate(space + v * plane_floats(), std::span(positions_).first(band.cells), taps_,
                filters + (channels.begin + v * kLanes) * taps(), sums + v * apart);
    }
    const Numbers y = types_.Output(arguments, 0) + (band.first_cell * channels_ + channels.begin);
    y.Visit([&, pitch = channels_](auto* cell) HWY_ATTR {
      for (int64_t i = 0; i < band.cells; ++i, cell += pitch) {
        const float* from = sums + i * kLanes;
        ForVectors(channels.size(), [&](int64_t c, int64_t n) HWY_ATTR {
          hwy::Prefetch(cell + c + 8 * pitch);
          Store(hn::Add(Load(from), Load(&shifts[c])), cell + c, n);
          from += apart;
        });
      }
    });
  }

  void SumPart(const Arguments& arguments, int part, Share channels, float* space,
               float* totals) const {
    float* const dy = space + planes() * plane_floats();
    float* const sums = dy + planes() * band_floats();
    const Share bands = Cut(bands_, parts_, part);
    for (int64_t index = bands.begin; index < bands.end; ++index) {
      const Band band = BandAt(index);
      FillPlanes(types_.Input(arguments, 1), band, channels, space);
      const Numbers from =
          types_.Input(arguments, 0) + (band.first_cell * channels_ + channels.begin);
      from.Visit([&, pitch = channels_, apart = band_floats()](const auto* cell) HWY_ATTR {
        for (int64_t i = 0; i < band.cells; ++i, cell += pitch) {
          Deal(cell, channels.size(), 8 * pitch, dy + i * kLanes, apart);
        }
      });
      for (int64_t v = 0; v * kLanes < channels.size(); ++v) {
        float* const total = totals + (channels.begin + v * kLanes) * taps();
        Correlate(space + v * plane_floats(), taps_, std::span(positions_).first(band.cells),
                  dy + v * band_floats(), index == bands.begin ? total : sums);
        if (index > bands.begin) AddTo(sums, taps() * kLanes, total);
      }
    }
  }

  Team team_;
  Types types_;
  bool of_input_;
  bool of_weights_;
  int64_t channels_;
  Extent down_;
  Extent across_;
  Offsets source_rows_;
  Offsets source_columns_;
  int64_t band_rows_;
  int64_t bands_;  // Of all images.
  int blocks_;
  int parts_;          // Of the bands, each with a dw of its own. They follow from the shape alone.
  Offsets positions_;  // Of a band's windows, in a plane.
  Offsets taps_;       // In a window.
  Deck deck_;          // Of items (band or part, block).
};

}  // namespace

Routine PlanPlanes(const Window& window, const Shape& x, const Shape& y, const Signature& signature,
                   Team team) {
  const Depthwise depthwise(window, x, y, signature, team);
  return {depthwise, depthwise.scratch_floats()};
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(PlanPlanes);

std::optional<Routine> PlanDepthwise(const op::Conv& conv, const Shape& x, const Shape& y,
                                     const Signature& signature, Team team) {
  if (conv.groups == 1 || conv.groups != x.back() || conv.groups != y.back() || x.size() > 4) {
    return {};
  }
  Routine routine = HWY_DYNAMIC_DISPATCH(PlanPlanes)(conv.window, x, y, signature, team);
  routine.implementation = SimdTarget().name + " depthwise";
  return routine;
}

}  // namespace lionet::cpu
#endif
