// Cutting, joining, reducing and multiplying Arrays.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "graph/resample.h"
#include "net/layout.h"
#include "net/onnx/array.h"

namespace lionet::onnx {
namespace {

// x's shape with `sizes` in place of one axis.
Shape Spliced(const Array& x, int axis, const Shape& sizes) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), sizes.begin(), sizes.end());
  return shape;
}

// The entries at `places`, all of which lie inside the axis.
Array Pick(const Array& x, int axis, const Shape& places) {
  const int64_t count = std::ssize(places);
  const Shape shape = WithSize(x.shape(), axis, count);
  if (Product(shape) == 0) return {x.type, shape, Numbers()};
  if (x.Repeats(axis)) return Broadcast(Compact(x), shape);
  if (x.is_constant()) {
    const Array rows = MoveAxis(Compact(x), axis, 0);
    const Numbers all = NumbersOf(rows);
    const int64_t width = rows.elements() / rows.size(0);
    if (count * width > kMostConstantElements) throw BadInput("its constant result is too large");
    Numbers picked;
    for (const int64_t place : places) {
      picked.insert(picked.end(), all.begin() + place * width, all.begin() + (place + 1) * width);
    }
    return Broadcast(MoveAxis({x.type, WithSize(rows.shape(), 0, count), picked}, 0, axis), shape);
  }
  const auto has_gap = [](int64_t one, int64_t next) { return next != one + 1; };
  if (std::ranges::adjacent_find(places, has_gap) == places.end()) {
    return Slice(x, axis, places[0], count);
  }
  Graph& graph = x.memory->graph();
  return Along(graph, {x}, axis, Place::kAnywhere, [&](const Values& in) {
    // A Gather needs its axis outermost. A Resample does not, but its gradient may be a full band.
    constexpr int64_t kLargestBand = 1 << 20;
    if (in[0].size(0) > 1 && count * in[0].size(1) <= kLargestBand) {
      std::vector<ResampleRow> rows;
      for (const int64_t place : places) rows.push_back({{place, 1.0F}});
      return Values{Resample(rows, in[0])};
    }
    if (in[0].size(1) > kMostIndices) throw BadInput("it indexes an axis of over 2^24 entries");
    return Values{Gather(in[0], Constant(graph, {count}, {places.begin(), places.end()}), 1)};
  })[0];
}

// The same for computed indices, none of them negative. One outside the axis gives zeros.
Array LookUp(const Array& x, int axis, Array indices) {
  Graph& graph = indices.memory->graph();
  const Array table = MoveAxis(x, axis, 0);
  const int64_t rows = x.groups() * table.size(0);
  if (rows > kMostIndices) throw BadInput("it indexes a table of over 2^24 rows");
  const Shape shape = Spliced(table, 0, indices.shape());
  indices = Compact(indices);
  if (x.groups() > 1) {
    const auto size = static_cast<double>(table.size(0));
    const Array group = Grouped(Counting(graph, x.groups()));
    indices = Select(Greater(size, indices), indices + group * size, -1);
  }
  const Value found = Gather(Dense(graph, table, {rows, -1}), Dense(graph, indices, {-1}));
  const Array y =
      Broadcast({x.type, Spliced(table, 0, indices.shape()), found, indices.groups()}, shape);
  Axes order = AxesFrom(0, y.rank());
  std::rotate(order.begin(), order.begin() + indices.rank(), order.begin() + indices.rank() + axis);
  return Transpose(y, order);
}

Array ReduceAxis(Operator op, Array x, int axis) {
  if (x.memory && (op == Operator::kAdd || op == Operator::kMax)) {
    return Along(x.memory->graph(), {x}, axis, Place::kAnywhere, [&](const Values& in) {
      return Values{op == Operator::kAdd ? Sum(in[0], 1) : GlobalPool(in[0], PoolMode::kMax)};
    })[0];
  }
  if (op == Operator::kMin) return -ReduceAxis(Operator::kMax, -x, axis);
  // One half with the other, until one entry is left.
  while (x.size(axis) > 1) {
    const int64_t half = x.size(axis) / 2;
    const Arrays parts = Split(x, axis, {half, half, x.size(axis) % 2});
    x = Concat({Apply(op, {parts[0], parts[1]}), parts[2]}, axis);
  }
  return x;
}

// Whether the last two axes lie the other way round.
bool LiesTransposed(const Array& x) { return x.stride(-2) != 0 && x.stride(-2) < x.stride(-1); }

bool IsOneMatrix(const Array& x) {
  return x.groups() == 1 && x.elements() == x.size(-2) * x.size(-1);
}

}  // namespace

Array Iota(int64_t count, int trailing) {
  if (count < 0 || count > kMostIndices) throw BadInput("it counts to {}, past 2^24", count);
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0.0);
  return {Type::kInt64, WithSize(Shape(1 + trailing, 1), 0, count), std::move(numbers)};
}

Array Counting(Graph& graph, int64_t count) {
  return {Type::kInt64, {count}, Count(graph, {count})};
}

Array Slice(const Array& x, int axis, int64_t start, int64_t size) {
  const Shape shape = WithSize(x.shape(), axis, size);
  if (start < 0 || size < 0 || start + size > x.size(axis)) {
    throw BadInput("{} has no {} entries from {} on along axis {}", ToString(x.shape()), size,
                   start, axis);
  }
  if (size == x.size(axis)) return x;
  if (Product(shape) == 0) return {x.type, shape, Numbers()};
  if (x.Repeats(axis)) return Broadcast(Compact(x), shape);
  if (x.is_constant()) return Pick(x, axis, IntegersOf(Iota(size) + static_cast<double>(start)));
  return Along(x.memory->graph(), {x}, axis, Place::kAnywhere,
               [&](const Values& in) { return Values{Slice(in[0], 1, start, size)}; })[0];
}

Arrays Split(const Array& x, int axis, const Shape& sizes) {
  Shape starts = {0};
  for (const int64_t size : sizes) {
    starts.push_back(starts.back() + std::clamp<int64_t>(size, 0, x.size(axis) + 1));
  }
  if (sizes.empty() || std::ranges::min(sizes) < 0 || starts.back() != x.size(axis)) {
    throw BadInput("the parts {} do not make up axis {} of {}", ToString(sizes), axis,
                   ToString(x.shape()));
  }
  if (x.is_constant() || std::ranges::min(sizes) == 0) {
    Arrays parts;
    for (size_t i = 0; i < sizes.size(); ++i) parts.push_back(Slice(x, axis, starts[i], sizes[i]));
    return parts;
  }
  // The gradients of slices of one Value are joined, where others are each padded and added.
  return Along(x.memory->graph(), {x}, axis, Place::kAnywhere, [&](const Values& in) {
    Values parts;
    for (size_t i = 0; i < sizes.size(); ++i) parts.push_back(Slice(in[0], 1, starts[i], sizes[i]));
    return parts;
  });
}

Array Concat(Arrays parts, int axis) {
  Array first = parts.at(0);
  // PyTorch lets an empty vector join any tensor.
  std::erase_if(parts, [](const Array& part) { return part.shape() == Shape{0}; });
  if (parts.empty()) return first;
  axis = CheckedAxis(axis, parts[0].rank());
  Shape shape = WithSize(parts[0].shape(), axis, 0);
  for (const Array& part : parts) {
    if (part.rank() != parts[0].rank() || WithSize(part.shape(), axis, shape[axis]) != shape) {
      throw BadInput("cannot join {} and {} along axis {}", ToString(parts[0].shape()),
                     ToString(part.shape()), axis);
    }
    shape[axis] += part.size(axis);
  }
  if (Product(shape) == 0) return {first.type, shape, Numbers()};
  std::erase_if(parts, [](const Array& part) { return part.elements() == 0; });
  if (parts.size() == 1) return parts[0];
  if (const auto part = std::ranges::find(parts, false, &Array::is_constant); part != parts.end()) {
    return Along(part->memory->graph(), parts, axis, Place::kAnywhere,
                 [](const Values& in) { return Values{Concat(in, 1)}; })[0];
  }
  if (Product(shape) > kMostConstantElements) throw BadInput("its constant result is too large");
  Numbers joined;
  for (const Array& part : parts) {
    const Numbers numbers = NumbersOf(MoveAxis(part, axis, 0));
    joined.insert(joined.end(), numbers.begin(), numbers.end());
  }
  const Shape moved = WithSize(MoveAxis(parts[0], axis, 0).shape(), 0, shape[axis]);
  return MoveAxis({first.type, moved, std::move(joined)}, 0, axis);
}

Array Pad(Array x, int axis, int64_t before, int64_t after, const Array& filling) {
  x = Slice(x, axis, -std::min<int64_t>(before, 0),
            x.size(axis) + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0));
  const auto border = [&](int64_t size) {
    return Broadcast(Cast(filling, x.type), WithSize(x.shape(), axis, std::max<int64_t>(size, 0)));
  };
  return Concat({border(before), x, border(after)}, axis);
}

Array Take(const Array& x, int axis, const Array& indices) {
  const int64_t size = x.size(axis);
  if (indices.memory) {
    // An input's own numbers are checked as they are read.
    return LookUp(x, axis, indices.Input() ? indices : FromFront(indices, size));
  }
  const Array distinct = Compact(indices);
  Shape places = IntegersOf(distinct);
  for (int64_t& place : places) {
    if (place < -size || place >= size) {
      throw BadInput("the index {} lies outside an axis of {}", place, size);
    }
    if (place < 0) place += size;
  }
  return Broadcast(Reshape(Pick(x, axis, places), Spliced(x, axis, distinct.shape())),
                   Spliced(x, axis, indices.shape()));
}

Array Reduce(Operator op, const Array& x, Axes axes) {
  std::erase_if(axes, [&](int axis) { return x.size(axis) == 1; });
  Shape shape = x.shape();
  for (const int axis : axes) shape.at(axis) = 1;
  if (x.elements() == 0) {
    const double far = op == Operator::kMin ? INFINITY : -INFINITY;
    const double none = op == Operator::kAdd ? 0 : op == Operator::kMultiply ? 1 : far;
    return Broadcast({x.type, {}, Numbers{none}}, shape);
  }
  // The order of the reduced elements does not matter, so they are taken as they lie: one pass for
  // each stretch of memory, the longest first.
  Array y = x;
  Axis runs;
  for (const int axis : axes) {
    for (const Run& run : std::exchange(y.axes[axis + 1], {})) runs.push_back(run);
  }
  std::ranges::sort(runs, {}, &Run::stride);
  Axis stretches;
  for (const Run& run : runs) {
    if (!stretches.empty() && run.stride == stretches.back().size * stretches.back().stride) {
      stretches.back().size *= run.size;
    } else {
      stretches.push_back(run);
    }
  }
  std::ranges::stable_sort(stretches, std::greater(), &Run::size);
  for (const Run& stretch : stretches) y.axes.push_back({stretch});
  for (int axis = x.rank(); axis < y.rank(); ++axis) y = ReduceAxis(op, y, axis);
  return Reshape(y, shape);
}

Array Mean(const Array& x, const Axes& axes) {
  const Array sum = Sum(x, axes);
  return sum / (static_cast<double>(x.elements()) / static_cast<double>(sum.elements()));
}

Array MatMul(Graph& graph, const Array& a, const Array& b, const std::optional<Array>& bias,
             bool exact) {
  exact = exact || !IsFloat(a.type);
  if (a.rank() == 1 || b.rank() == 1) {
    const Array y = a.rank() == 1 ? MatMul(graph, Reshape(a, {1, -1}), b, bias, exact)
                                  : MatMul(graph, a, Reshape(b, {-1, 1}), bias, exact);
    return Reshape(y, Spliced(y, y.rank() - (a.rank() == 1 && b.rank() > 1 ? 2 : 1), {}));
  }
  if (a.size(-1) != b.size(-2)) {
    throw BadInput("cannot multiply {} by {}", ToString(a.shape()), ToString(b.shape()));
  }
  const auto swapped = [](const Array& x) { return MoveAxis(x, -1, -2); };
  const auto batch_of = [](const Array& x) {
    const Shape shape = x.shape();
    return Shape(shape.begin(), shape.end() - 2);
  };
  const Shape batch = BroadcastShape(batch_of(a), batch_of(b));
  const auto batched = [&](int64_t rows, int64_t columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  if (bias && (bias->groups() > 1 || !IsOneMatrix(b)))
    return MatMul(graph, a, b, {}, exact) + *bias;
  if (IsOneMatrix(b)) {
    MatMulOptions options{.transpose_b = LiesTransposed(b), .exact = exact};
    const Array stored = options.transpose_b ? swapped(b) : b;
    const Value matrix = Dense(graph, stored, {stored.size(-2), stored.size(-1)});
    if (bias) options.bias = Dense(graph, *bias, {b.size(-1)});
    return AlongRows(graph, Broadcast(a, batched(a.size(-2), a.size(-1))), -1,
                     [&](Value rows) { return MatMul(rows, matrix, options); });
  }
  if (IsOneMatrix(a)) return swapped(MatMul(graph, swapped(b), swapped(a), {}, exact));
  const int64_t groups = std::max(a.groups(), b.groups());
  const auto operand = [&](const Array& x) {
    const Array stored = LiesTransposed(x) ? swapped(x) : x;
    const Array all = Ungrouped(Broadcast(stored, batched(stored.size(-2), stored.size(-1))));
    return Dense(graph, Broadcast(all, WithSize(all.shape(), 0, groups)),
                 {-1, stored.size(-2), stored.size(-1)});
  };
  const Value left = operand(a);
  return {a.type, batched(a.size(-2), b.size(-1)),
          MatMul(left, operand(b), {LiesTransposed(a), LiesTransposed(b), {}, exact}), groups};
}

}  // namespace lionet::onnx
