// The plans of the kernels of movement.cl.
#include <algorithm>
#include <numeric>

#include "backend/kernels/ops.h"
#include "backend/kernels/tiling.h"
#include "base/arithmetic.h"

namespace lionet::kernels {
namespace {

Source Copy(const Shape& shape, const Shape& from_strides, const Shape& to_strides) {
  return Source("copy", {"movement"})
      .DefineText("SOURCE(i)", Strides(shape, from_strides).Offset("i"))
      .DefineText("TARGET(i)", Strides(shape, to_strides).Offset("i"));
}

// Copies a block of `shape` between two tensors [outer, any, inner]. Where it starts is no part of
// the source, so the steps of a sequence share one program.
void AddBlockCopy(const Shape& shape, int input, int64_t from, int64_t to, Planner& planner) {
  const Shape from_strides = DenseStrides(planner.input(input));
  const Shape to_strides = DenseStrides(planner.output(0));
  const int64_t inner = shape[2];
  const int64_t count = ElementCount(shape);
  int64_t run = shape[1] * inner;
  for (const int64_t step : {from_strides[0], to_strides[0], from * inner, to * inner}) {
    run = std::gcd(run, step);
  }
  planner.AddElementwise(Copy(shape, from_strides, to_strides)
                             .Input("x", input, from * inner)
                             .Output("y", 0, to * inner),
                         count, planner.Width(run, count));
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
    planner.AddElementwise(Copy(shape, from, to).Input("x", 0).Output("y", 0), count,
                           planner.Width(Strides(shape, from).run(), count));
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

void PlanOp(const op::Slice& slice, Planner& planner) {
  AddBlockCopy(planner.output(0), 0, slice.start, 0, planner);
}

void PlanOp(const op::Concat& /*concat*/, Planner& planner) {
  int64_t start = 0;
  for (int i = 0; i < std::ssize(planner.signature().inputs); ++i) {
    AddBlockCopy(planner.input(i), i, 0, start, planner);
    start += planner.input(i)[1];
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
  const int64_t wanted = std::min({kGroupsAUnit * planner.limits().compute_units / grad.rows,
                                   dy[0] / kShortestPart, kMostScratchFloats / elements});
  const int64_t part = CeilDiv(dy[0], std::max<int64_t>(wanted, 1));
  const int64_t parts = CeilDiv(dy[0], part);
  const auto group =
      static_cast<int>(std::min<int64_t>(std::max<int64_t>(64, CeilPowerOfTwo(dy[1] / width)),
                                         planner.GroupSize(2 * sizeof(int64_t))));
  Source source = Source("gather_grad", {"movement"})
                      .Define("N", dy[0])
                      .Define("ROWS", grad.rows)
                      .Define("PART", part)
                      .Define("LENGTH", dy[1])
                      .Define("WIDTH", width)
                      .Input("dy", 0)
                      .Input("indices", 1);
  if (parts == 1) return planner.AddGroups(source.Output("dtable", 0), grad.rows, group);
  const int64_t partials = planner.ReserveScratch(parts * elements);
  planner.AddGroups(source.Scratch("dtable", partials), parts * grad.rows, group);
  AddReduction(Source("reduce", {"sum", "reduce"})
                   .Define("TERMS", parts)
                   .Define("INNER", elements)
                   .Scratch("x", partials)
                   .Output("y", 0),
               {parts, elements, elements}, planner);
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

}  // namespace lionet::kernels
