// Convolution as an implicit product. With X the patches of the padded images (a row an output
// position, a column a tap and channel), which is only ever a pair of offset tables:
//   y = X w'      dw' = X' dy      X(dx) += dy w
// The last adds overlapping patches into dx, so no stride or dilation makes it multiply zeros.
// Threads take whole images, a few at a time, and pad them in a buffer that stays in cache.
//
// This way suits any convolution. `Choose`, at the end, first tries those that suit only some.
#include <algorithm>
#include <cstring>

#include "backend/cpu/axes.h"
#include "backend/cpu/blocks.h"
#include "backend/cpu/depthwise.h"
#include "backend/cpu/gathered.h"
#include "backend/cpu/multiplier.h"
#include "backend/cpu/onednn.h"
#include "backend/cpu/packed.h"
#include "backend/cpu/routine.h"
#include "backend/cpu/widened.h"
#include "backend/cpu/winograd.h"

namespace lionet::cpu {
namespace {

// Small images are taken several at a time, up to about this many output positions.
constexpr int64_t kChunkPositions = 256;
// The positions that are summed into dw in one pass.
constexpr int64_t kPositionBlock = 256;

// What the three directions share. Counts of filters and channels are those of one group.
struct Geometry {
  Geometry(const op::Conv& conv, const Shape& x, const Shape& y, Team team)
      : team(team),
        images(x[0]),
        groups(conv.groups),
        channels(x.back() / groups),
        filters(y.back() / groups),
        positions(ElementCount(y) / images / y.back()),
        patch(ElementCount(conv.window.size) * channels),
        image_floats(ElementCount(x) / images),
        image_cost(positions * y.back() / kProductsAFloat * patch + image_floats),
        chunk(std::clamp<int64_t>(kChunkPositions / positions, 1,
                                  CeilDiv<int64_t>(images, team.threads()))),
        line_floats(x[x.size() - 2] * x.back()) {
    const Window& window = conv.window;
    Shape padded_shape = x;
    padded_shape[0] = chunk;
    for (size_t i = 0; i < window.size.size(); ++i) {
      padded_shape[i + 1] += window.pad[i] + window.pad_end[i];
    }
    const Axes padded = DenseAxes(padded_shape);
    Axes outputs = {padded[0]};
    Axes lines = {padded[0]};
    Axes taps;
    for (size_t i = 0; i < window.size.size(); ++i) {
      const int64_t stride = padded[i + 1].stride;
      outputs.push_back({y[i + 1], window.stride[i] * stride});
      taps.push_back({window.size[i], window.dilation[i] * stride});
      lines.push_back({x[i + 1], stride});
      first_cell += window.pad[i] * stride;
    }
    lines.pop_back();
    taps.push_back({channels, 1});
    if (padded[0].stride != image_floats) padded_floats = RoundUp(chunk * padded[0].stride, kLine);
    const Axis last = Coalesce(taps).back();
    adjacent_columns = last.stride == 1 ? last.size : 1;
    padded_lines = Enumerate(lines);
    patch_rows = Enumerate(outputs);
    patch_columns = Enumerate(taps);
    y_rows = Enumerate({{chunk * positions, y.back()}});
    y_columns = Enumerate({{filters, 1}});
  }

  // Calls `body(first image, images)` for each chunk of a share.
  template <typename Body>
  void ForChunks(Share share, const Body& body) const {
    for (int64_t image = share.begin; image < share.end; image += chunk) {
      body(image, std::min(chunk, share.end - image));
    }
  }

  // The images with their padding: in `buffer`, whose border is 0, if there is any padding.
  const float* Pad(const float* x, int64_t count, float* buffer) const {
    if (padded_floats == 0) return x;
    for (int64_t i = 0; i < count * image_floats / line_floats; ++i) {
      std::memcpy(buffer + first_cell + padded_lines[i], x + i * line_floats,
                  line_floats * sizeof(float));
    }
    return buffer;
  }

  void Unpad(const float* buffer, int64_t count, float* x) const {
    for (int64_t i = 0; i < count * image_floats / line_floats; ++i) {
      std::memcpy(x + i * line_floats, buffer + first_cell + padded_lines[i],
                  line_floats * sizeof(float));
    }
  }

  template <typename T>
  Matrix<T> Patches(T* padded, int64_t group) const {
    return {padded + group * channels, patch_rows.data(), patch_columns.data()};
  }

  template <typename T>
  Matrix<T> Outputs(T* y, int64_t image, int64_t group) const {
    return {y + (image * positions * groups + group) * filters, y_rows.data(), y_columns.data()};
  }

  Team team;
  int64_t images;
  int64_t groups;
  int64_t channels;
  int64_t filters;
  int64_t positions;  // Of one image's output.
  int64_t patch;      // Taps times channels.
  int64_t image_floats;
  int64_t image_cost;
  int64_t chunk;              // Images.
  int64_t line_floats;        // Along the last spatial axis.
  int64_t padded_floats = 0;  // Of a chunk; 0 if there is no padding.
  int64_t first_cell = 0;
  int64_t adjacent_columns = 0;  // A patch lies in memory in runs of this length.
  Offsets padded_lines;
  Offsets patch_rows;
  Offsets patch_columns;
  Offsets y_rows;
  Offsets y_columns;
};

// The filters of every group, packed once a call at the start of the scratch: as w' [patch,
// filters] if `transposed`, else as w [filters, patch].
class PackedFilters {
 public:
  PackedFilters(const Geometry& geometry, bool transposed)
      : transposed_(transposed),
        depth_(transposed ? geometry.patch : geometry.filters),
        panels_(transposed ? CutPanels(geometry.filters, geometry.filters)
                           : CutPanels(geometry.patch, geometry.adjacent_columns)),
        group_floats_(RoundUp(panels_.back().end() * depth_, kLine)),
        floats_(geometry.groups * group_floats_) {}

  int64_t floats() const { return floats_; }

  Packed Of(const Arguments& arguments, int64_t group) const {
    return {panels_, depth_, Data(arguments.scratch) + group * group_floats_};
  }

  void Pack(const Geometry& g, const Arguments& arguments) const {
    const int64_t panels = std::ssize(panels_);
    g.team.For(g.groups * panels, depth_ * panels_[0].pitch, [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const float* w = Input(arguments, 1) + i / panels * g.filters * g.patch;
        Of(arguments, i / panels).Pack(panels_[i % panels], w, g.patch, transposed_);
      }
    });
  }

 private:
  bool transposed_;
  int64_t depth_;
  std::vector<Panel> panels_;
  int64_t group_floats_;
  int64_t floats_;
};

Routine Forward(const Geometry& g) {
  const PackedFilters w(g, true);
  const Deck deck(g.team, g.images, g.image_cost, g.chunk);
  const auto run = [=](const Arguments& arguments) {
    w.Pack(g, arguments);
    const float* bias = Input(arguments, 2);
    deck.Deal([&](Share piece, int thread) {
      float* buffer = Data(arguments.scratch) + w.floats() + thread * Apart(g.padded_floats);
      std::fill_n(buffer, g.padded_floats, 0.0F);
      g.ForChunks(piece, [&](int64_t image, int64_t count) {
        const float* x = g.Pad(Input(arguments, 0) + image * g.image_floats, count, buffer);
        for (int64_t group = 0; group < g.groups; ++group) {
          Multiply(g.Patches(x, group), count * g.positions, w.Of(arguments, group),
                   g.Outputs(Output(arguments, 0), image, group), false,
                   bias == nullptr ? nullptr : bias + group * g.filters);
        }
      });
    });
  };
  return {run, w.floats() + deck.threads() * Apart(g.padded_floats)};
}

Routine InputGradient(const Geometry& g) {
  const PackedFilters w(g, false);
  const Deck deck(g.team, g.images, g.image_cost, g.chunk);
  const auto run = [=](const Arguments& arguments) {
    w.Pack(g, arguments);
    deck.Deal([&](Share piece, int thread) {
      float* buffer = Data(arguments.scratch) + w.floats() + thread * Apart(g.padded_floats);
      g.ForChunks(piece, [&](int64_t image, int64_t count) {
        float* dx = Output(arguments, 0) + image * g.image_floats;
        float* sums = g.padded_floats > 0 ? buffer : dx;
        std::fill_n(sums, std::max(g.padded_floats, count * g.image_floats), 0.0F);
        for (int64_t group = 0; group < g.groups; ++group) {
          Multiply(g.Outputs(Input(arguments, 0), image, group), count * g.positions,
                   w.Of(arguments, group), g.Patches(sums, group), true);
        }
        if (sums != dx) g.Unpad(sums, count, dx);
      });
    });
  };
  return {run, w.floats() + deck.threads() * Apart(g.padded_floats)};
}

// Each piece of the images is summed into a dw' of its own, and those are added in order.
Routine WeightGradient(const Geometry& g) {
  const std::vector<Panel> panels = CutPanels(g.filters, g.filters);
  const int64_t pitch = panels.back().end();
  const Offsets sum_rows = Enumerate({{g.patch, pitch}});
  const int64_t sum_floats = Apart(g.groups * g.patch * pitch);
  const int64_t thread_floats = Apart(g.padded_floats + kPositionBlock * pitch);
  const Deck deck(g.team, g.images, g.image_cost,
                  std::max(g.chunk, CeilDiv(sum_floats, g.image_floats)));
  const int64_t first_buffer = deck.pieces() * sum_floats;

  const auto sum_images = [=](const Arguments& arguments, Share piece, int thread) {
    float* sums = Data(arguments.scratch) + piece.index * sum_floats;
    float* buffer = Data(arguments.scratch) + first_buffer + thread * thread_floats;
    std::fill_n(buffer, g.padded_floats, 0.0F);
    g.ForChunks(piece, [&](int64_t image, int64_t count) {
      const float* x = g.Pad(Input(arguments, 1) + image * g.image_floats, count, buffer);
      for (int64_t group = 0; group < g.groups; ++group) {
        const auto dy = g.Outputs(Input(arguments, 0), image, group);
        for (int64_t k = 0; k < count * g.positions; k += kPositionBlock) {
          const Packed packed{panels, std::min(kPositionBlock, count * g.positions - k),
                              buffer + g.padded_floats};
          const float* block = dy.data + dy.rows[k];
          const int64_t dy_pitch = g.groups * g.filters;
          packed.Pack(block, dy_pitch, false);
          Lookahead ahead(g.patch * packed.depth * g.filters);
          ahead.Add({block + packed.depth * dy_pitch, 0, 1, packed.depth * dy_pitch});
          Multiply(g.Patches(x, group).From(k, 0).Transposed(), g.patch, packed,
                   {sums + group * g.patch * pitch, sum_rows.data(), g.y_columns.data()},
                   image > piece.begin || k > 0, nullptr, g.groups == 1 ? &ahead : nullptr);
        }
      }
    });
  };
  const int64_t strips = CeilDiv(g.patch, kLine);
  const auto run = [=](const Arguments& arguments) {
    deck.Deal([&](Share piece, int thread) { sum_images(arguments, piece, thread); });
    g.team.For(g.groups * strips, deck.pieces() * kLine * pitch, [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const int64_t group = i / strips;
        const int64_t row = i % strips * kLine;
        const int64_t rows = std::min(kLine, g.patch - row);
        float* total = Data(arguments.scratch) + (group * g.patch + row) * pitch;
        for (int piece = 1; piece < deck.pieces(); ++piece) {
          AddTo(total + piece * sum_floats, rows * pitch, total);
        }
        TransposeBlock(total, pitch, rows, g.filters,
                       Output(arguments, 0) + group * g.filters * g.patch + row, g.patch);
      }
    });
  };
  return {run, first_buffer + deck.threads() * thread_floats};
}

// oneDNN gets what the others do badly: groups too narrow to fill a vector, and batches with too
// few images to go round the threads.
Routine ChooseImplicit(const op::Conv& conv, const Shape& x, const Shape& y,
                       const Signature& signature, Team team, Routine (*own)(const Geometry&)) {
  const Target target = SimdTarget();
  if ((conv.groups > 1 && y.back() / conv.groups < target.lanes) || x[0] < team.threads()) {
    if (auto routine = PlanOneDnn(conv, x, y, signature, team)) return *routine;
  }
  Routine routine = own(Geometry(conv, x, y, team));
  routine.implementation = target.name + " implicit GEMM";
  return routine;
}

// Winograd's transforms need float32. It saves more multiplications than any vector instruction
// for bfloat16 does, and fewer than AMX.
Routine Choose(const op::Conv& conv, const Shape& x, const Shape& y, const Signature& signature,
               Team team, Routine (*own)(const Geometry&)) {
  if (auto routine = PlanDepthwise(conv, x, y, signature, team)) return *routine;
  if (!IsNarrow(signature.inputs[0].dtype) || Bf16Multiplier() != Multiplier::kTiles) {
    const auto plan = [&](const Signature& wide) { return PlanWinograd(conv, x, y, wide, team); };
    if (auto routine = PlanWidened(signature, team, plan)) return *routine;
  }
  if (auto routine = PlanGathered(conv, x, y, signature, team)) return *routine;
  const auto plan = [&](const Signature& wide) {
    return ChooseImplicit(conv, x, y, wide, team, own);
  };
  return PlanWidened(signature, team, plan).value();
}

}  // namespace

Routine Plan(const op::Conv& conv, const Signature& signature, Team team) {
  return Choose(conv, signature.inputs[0].shape, signature.outputs[0].shape, signature, team,
                Forward);
}

Routine Plan(const op::ConvGradInput& grad, const Signature& signature, Team team) {
  return Choose(grad.conv, grad.input_shape, signature.inputs[0].shape, signature, team,
                InputGradient);
}

Routine Plan(const op::ConvGradWeight& grad, const Signature& signature, Team team) {
  return Choose(grad.conv, signature.inputs[1].shape, signature.inputs[0].shape, signature, team,
                WeightGradient);
}

}  // namespace lionet::cpu
