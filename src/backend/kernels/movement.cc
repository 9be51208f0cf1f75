// The plans of the kernels of movement.cl.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "backend/kernels/ops.h"
#include "backend/kernels/tiling.h"
#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/four_bit.h"

namespace lionet::kernels {
namespace {

// To a dense tensor of `shape`.
Source Copy(const Shape& shape, const Shape& from_strides) {
  return Source("copy", {"movement"})
      .DefineText("SOURCE(i)", Strides(shape, from_strides).Offset("i"));
}

// Inputs [begin, end) of a Concat, which go `start` elements into each row of its output.
void AddConcatLaunch(int begin, int end, int64_t start, Planner& planner) {
  const Shape& y = planner.output(0);
  Source source("concat", {"movement"});
  std::string parts;
  int64_t span = 0;
  int64_t run = std::gcd(start, y[1] * y[2]);
  for (int i = begin; i < end; ++i) {
    const int64_t length = planner.input(i)[1] * y[2];
    source.Input(fmt::format("x{}", i - begin), i);
    parts += fmt::format("PART(x{}, {}, {}) ", i - begin, span, length);
    span += length;
    run = std::gcd(run, length);
  }
  source.DefineText("PARTS", parts).Define("SPAN", span).Define("PITCH", y[1] * y[2]);
  planner.AddElementwise(source.Output("y", 0, start), y[0] * span,
                         planner.Width(run, y[0] * span));
}

}  // namespace

void PlanOp(const op::Transpose& transpose, Planner& planner) {
  // The axes of y, with their strides in x; neighbours in both are one axis.
  Shape shape;
  Shape from;
  const Shape x_strides = DenseStrides(planner.input(0));
  for (const int axis : transpose.order) {
    const int64_t size = planner.input(0)[axis];
    if (size == 1) continue;
    if (!shape.empty() && from.back() == size * x_strides[axis]) {
      shape.back() *= size;
      from.back() = x_strides[axis];
    } else {
      shape.push_back(size);
      from.push_back(x_strides[axis]);
    }
  }
  const Shape to = DenseStrides(shape);
  const auto x_inner = static_cast<size_t>(std::ranges::find(from, 1) - from.begin());

  constexpr int kTile = 32;
  const bool tiled = x_inner + 1 < shape.size() &&
                     std::min(shape[x_inner], shape.back()) >= kTile / 2 &&
                     planner.GroupSize() >= kTile &&
                     planner.limits().local_memory >= sizeof(float) * kTile * (kTile + 1);
  if (!tiled) {
    const int64_t count = ElementCount(shape);
    const int width = planner.Width(count, count);
    const int piece = std::min(width, planner.Widest(Strides(shape, from).run()));
    planner.AddElementwise(Copy(shape, from).Define("PIECE", piece).Input("x", 0).Output("y", 0),
                           count, width);
    return;
  }
  Shape matrices = shape;
  matrices[x_inner] = matrices.back() = 1;
  planner.AddGroups(
      Source("transpose", {"movement"})
          .Define("TILE", kTile)
          .Define("ROWS", shape.back())
          .Define("COLUMNS", shape[x_inner])
          .Define("X_PITCH", from.back())
          .Define("Y_PITCH", to[x_inner])
          .DefineText("SOURCE(i)", Strides(matrices, from).Offset("i"))
          .DefineText("TARGET(i)", Strides(matrices, to).Offset("i"))
          .Input("x", 0)
          .Output("y", 0),
      ElementCount(matrices) * CeilDiv(shape.back(), kTile) * CeilDiv(shape[x_inner], kTile),
      planner.GroupSize());
}

// Where it starts is no part of the source, so the steps of a sequence share one program.
void PlanOp(const op::Slice& slice, Planner& planner) {
  const Shape& y = planner.output(0);
  const Shape from = DenseStrides(planner.input(0));
  const int64_t start = slice.start * y[2];
  const int64_t count = ElementCount(y);
  planner.AddElementwise(Copy(y, from).Input("x", 0, start).Output("y", 0), count,
                         planner.Width(std::gcd(std::gcd(y[1] * y[2], from[0]), start), count));
}

void PlanOp(const op::Concat& /*concat*/, Planner& planner) {
  // OpenCL promises 1,024 bytes of arguments, and an operand takes 16.
  constexpr int kInputsALaunch = 32;
  const auto inputs = static_cast<int>(planner.signature().inputs.size());
  int64_t start = 0;
  for (int i = 0; i < inputs; ++i) {
    if (i % kInputsALaunch == 0)
      AddConcatLaunch(i, std::min(i + kInputsALaunch, inputs), start, planner);
    start += planner.input(i)[1] * planner.input(i)[2];
  }
}

void PlanOp(const op::Gather& /*gather*/, Planner& planner) {
  const Shape& table = planner.input(0);
  const int64_t count = ElementCount(planner.output(0));
  planner.AddElementwise(Source("gather", {"movement"})
                             .Define("ROWS", table[0])
                             .Define("LENGTH", table[1])
                             .Input("table", 0)
                             .Input("indices", 1)
                             .Output("y", 0),
                         count, planner.Width(table[1], count));
}

void PlanOp(const op::GatherGrad& grad, Planner& planner) {
  const Shape& dy = planner.input(0);
  const int width = planner.Width(dy[1]);
  const int64_t elements = grad.rows * dy[1];
  // A small table, such as one of characters, has too few rows to fill the device, and each of them
  // has a long chain of terms. Then the indices are cut into parts, which a second launch adds up.
  constexpr int64_t kGroupsAUnit = 16;
  constexpr int64_t kShortestPart = 256;
  const int64_t enough = kGroupsAUnit * planner.limits().compute_units;
  // Each group searches all of its part, so a large table, such as one of words, has fewer groups
  // than rows.
  const int64_t groups = std::min(grad.rows, enough);
  const int64_t wanted =
      std::min({enough / groups, dy[0] / kShortestPart, kMostScratchFloats / elements});
  const int64_t part = CeilDiv(dy[0], std::max<int64_t>(wanted, 1));
  const int64_t parts = CeilDiv(dy[0], part);
  const auto group =
      static_cast<int>(std::min<int64_t>(std::max<int64_t>(64, CeilPowerOfTwo(dy[1] / width)),
                                         planner.GroupSize(2 * sizeof(int64_t))));
  Source source = Source("gather_grad", {"movement"})
                      .Define("N", dy[0])
                      .Define("ROWS", grad.rows)
                      .Define("GROUPS", groups)
                      .Define("PART", part)
                      .Define("LENGTH", dy[1])
                      .Define("WIDTH", width)
                      .Input("dy", 0)
                      .Input("indices", 1);
  if (parts == 1) return planner.AddGroups(source.Output("dtable", 0), groups, group);
  const int64_t partials = planner.ReserveScratch(parts * elements);
  planner.AddGroups(source.Scratch("dtable", partials), parts * groups, group);
  AddReduction(Source("reduce", {"sum", "reduce"})
                   .Define("TERMS", parts)
                   .Define("INNER", elements)
                   .Scratch("x", partials)
                   .Output("y", 0),
               {parts, elements, elements}, planner);
}

void PlanOp(const op::Rotate& rotate, Planner& planner) {
  const Shape& x = planner.input(0);
  const int64_t pairs = ElementCount(x) / 2;
  planner.AddElementwise(Source("rotate_pairs", {"movement"})
                             .Define("STEPS", x[1])
                             .Define("HEADS", x[2])
                             .Define("HALF", x[3] / 2)
                             .DefineFloat("SIGN", rotate.backwards ? -1 : 1)
                             .Input("x", 0)
                             .Input("cosines", 1)
                             .Input("sines", 2)
                             .Output("y", 0),
                         pairs, planner.Width(x[3] / 2, pairs));
}

void PlanOp(const op::Resample& /*resample*/, Planner& planner) {
  const Shape& y = planner.output(0);
  const int64_t count = ElementCount(y);
  planner.AddElementwise(Source("resample", {"movement"})
                             .Define("LENGTH", planner.input(0)[1])
                             .Define("SIZE", y[1])
                             .Define("INNER", y[2])
                             .Define("TAPS", planner.input(2)[1])
                             .Input("x", 0)
                             .Input("starts", 1)
                             .Input("weights", 2)
                             .Output("y", 0),
                         count, planner.Width(y[2], count));
}

void PlanOp(const op::Crop& crop, Planner& planner) {
  const Shape& x = planner.input(0);
  planner.AddElementwise(Source("crop", {"movement"})
                             .Define("CHANNELS", x[1])
                             .Define("X_ROWS", x[2])
                             .Define("X_COLUMNS", x[3])
                             .Define("ROWS", crop.height)
                             .Define("COLUMNS", crop.width)
                             .Input("x", 0)
                             .Input("cuts", 1)
                             .Output("y", 0),
                         ElementCount(planner.output(0)), 1);
}

void PlanOp(const op::Widen& /*widen*/, Planner& planner) {
  const int64_t count = ElementCount(planner.output(0));
  if (IsNarrow(planner.signature().inputs[0].dtype)) {
    return planner.AddElementwise(Copy({count}, {1}).Input("x", 0).Output("y", 0), count,
                                  planner.Width(count, count));
  }
  // A tree of choices on the code's bits, as a table would be read through memory.
  std::vector<std::string> choices;
  choices.reserve(FourBitBlock::kLevels.size());
  for (const float level : FourBitBlock::kLevels) choices.push_back(FloatLiteral(level));
  for (int bit = 1; choices.size() > 1; bit *= 2) {
    for (size_t i = 0; i < choices.size() / 2; ++i) {
      choices[i] = fmt::format("((code) & {} ? {} : {})", bit, choices[2 * i + 1], choices[2 * i]);
    }
    choices.resize(choices.size() / 2);
  }
  planner.AddElementwise(Source("widen_four_bit", {"movement"})
                             .Define("BLOCK", FourBitBlock::kNumbers)
                             .DefineText("LEVEL(code)", choices[0])
                             .Input("x", 0)
                             .Output("y", 0),
                         count, planner.Widest(count));
}

}  // namespace lionet::kernels
