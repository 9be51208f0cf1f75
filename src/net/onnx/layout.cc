// An Array's strides: what they can say without a copy, and the copy where they cannot.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "net/onnx/array.h"

namespace lionet::onnx {
namespace {

int64_t SizeOf(const Axis& axis) {
  int64_t size = 1;
  for (const Run& run : axis) size *= run.size;
  return size;
}

Axis Repeated(int64_t size) { return size == 1 ? Axis() : Axis{{size, 0}}; }

std::vector<Axis> DenseAxes(int64_t groups, Shape shape) {
  shape.insert(shape.begin(), groups);
  std::vector<Axis> axes(shape.size());
  int64_t stride = Product(shape) == 0 ? 0 : 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] != 1) axes[axis] = {{shape[axis], stride}};
  }
  return axes;
}

// The runs of the axes from `first` on, with neighbours that continue each other made one.
Axis MergedRuns(const Array& x, size_t first) {
  Axis merged;
  for (size_t axis = first; axis < x.axes.size(); ++axis) {
    for (const Run& run : x.axes[axis]) {
      if (!merged.empty() && merged.back().stride == run.size * run.stride) {
        merged.back() = {merged.back().size * run.size, run.stride};
      } else {
        merged.push_back(run);
      }
    }
  }
  return merged;
}

Numbers Gathered(const Numbers& numbers, const Axis& runs) {
  if (SizeOf(runs) > kMostConstantElements) {
    throw BadInput("a constant of {} numbers is past the limit of {}", SizeOf(runs),
                   kMostConstantElements);
  }
  Numbers elements(SizeOf(runs));
  Shape at(runs.size());
  int64_t offset = 0;
  for (double& element : elements) {
    element = numbers[offset];
    for (size_t i = runs.size(); i-- > 0;) {
      offset += runs[i].stride;
      if (++at[i] < runs[i].size) break;
      offset -= std::exchange(at[i], 0) * runs[i].stride;
    }
  }
  return elements;
}

// Keeps one entry of each axis whose entries are all the same, and returns the shape that is left.
Shape DropRepeats(Shape shape, Numbers& numbers) {
  size_t inner = numbers.size();
  for (int64_t& size : shape) {
    const size_t block = std::exchange(inner, inner / size);
    bool repeats = size > 1;
    for (size_t start = 0; repeats && start < numbers.size(); start += block) {
      repeats = std::memcmp(&numbers[start], &numbers[start + inner],
                            (block - inner) * sizeof(double)) == 0;
    }
    if (!repeats) continue;
    const size_t kept = numbers.size() / std::exchange(size, 1);
    for (size_t i = 0; i < kept; ++i) numbers[i] = numbers[i / inner * block + i % inner];
    numbers.resize(kept);
  }
  numbers.shrink_to_fit();
  return shape;
}

// The positions of `keys`, from the greatest key down.
Axes Descending(const std::vector<double>& keys) {
  Axes order = AxesFrom(0, static_cast<int>(keys.size()));
  std::ranges::stable_sort(order, [&](int a, int b) { return keys[a] > keys[b]; });
  return order;
}

// Each run of x as an axis of its own, but for `whole`, and the order in which those lie.
struct Unfolding {
  Unfolding(const Array& x, int whole, Place place) {
    std::vector<double> depths;
    double outside = 0.5;  // What has no stride goes just outside the run after it.
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      const Axis runs = axis == whole ? Axis{{x.size(axis), x.stride(axis)}} : x.axes[axis + 1];
      // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot parse the views of libstdc++ 12.
      for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
        if (axis == whole) own = static_cast<int>(sizes.size());
        sizes.push_back(run->size);
        depths.push_back(run->stride == 0 ? outside : static_cast<double>(run->stride));
        if (run->stride != 0) outside = depths.back() * static_cast<double>(run->size) - 0.5;
      }
    }
    if (place == Place::kInnermost) depths[own] = 0;
    std::ranges::reverse(sizes);
    std::ranges::reverse(depths);
    own = static_cast<int>(sizes.size()) - 1 - own;
    order = Descending(depths);
  }

  Shape sizes;
  int own = 0;  // Which of them is `whole`.
  Axes order;
};

}  // namespace

Array::Array(double number) : Array(Type::kLiteral, {}, Numbers{number}) {}

Array::Array(Type of, const Shape& shape, Numbers elements) : type(of), axes(DenseAxes(1, shape)) {
  if (Product(shape) != std::ssize(elements)) {
    throw BadInput("{} numbers do not fill the shape {}", elements.size(), ToString(shape));
  }
  if (!elements.empty()) axes = DenseAxes(1, DropRepeats(shape, elements));
  numbers = std::make_shared<const Numbers>(std::move(elements));
  for (int axis = 0; axis < rank(); ++axis) {
    if (axes[axis + 1].empty()) axes[axis + 1] = Repeated(shape[axis]);
  }
}

Array::Array(Type of, const Shape& shape, Value value, int64_t groups)
    : type(of), memory(value), axes(DenseAxes(groups, shape)) {
  if (groups * Product(shape) != value.type().elements()) {
    throw BadInput("{} does not fill the shape {}", ToString(value.shape()), ToString(shape));
  }
}

Shape Array::shape() const {
  Shape sizes(rank());
  std::transform(axes.begin() + 1, axes.end(), sizes.begin(), SizeOf);
  return sizes;
}

int64_t Array::size(int64_t axis) const { return SizeOf(axes[CheckedAxis(axis, rank()) + 1]); }
int64_t Array::elements() const { return Product(shape()); }
int64_t Array::groups() const { return SizeOf(axes[0]); }

int64_t Array::stride(int64_t axis) const {
  const Axis& runs = axes[CheckedAxis(axis, rank()) + 1];
  return runs.empty() ? 0 : runs.back().stride;
}

bool Array::Repeats(int64_t axis) const {
  return std::ranges::all_of(axes[CheckedAxis(axis, rank()) + 1],
                             [](const Run& run) { return run.stride == 0 && run.size > 0; });
}

std::optional<double> Array::Single() const {
  return is_constant() && numbers->size() == 1 ? std::optional(numbers->front()) : std::nullopt;
}

int64_t Product(const Shape& shape) {
  Shape others = shape;
  const bool is_empty = std::erase(others, 0) > 0;
  return ElementCount(others) * (is_empty ? 0 : 1);
}

int CheckedAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    throw BadInput("a tensor of rank {} has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes AxesFrom(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes Inverse(const Axes& order) {
  Axes inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

Shape WithSize(Shape shape, int axis, int64_t size) {
  shape.at(axis) = size;
  return shape;
}

Shape BroadcastShape(const Shape& a, const Shape& b) {
  Shape shape = a.size() > b.size() ? a : b;
  auto size = shape.rbegin();
  for (auto x = a.rbegin(), y = b.rbegin(); x != a.rend() && y != b.rend(); ++x, ++y) {
    if (*x != *y && *x != 1 && *y != 1) {
      throw BadInput("the shapes {} and {} do not broadcast", ToString(a), ToString(b));
    }
    *size++ = *x == 1 ? *y : *x;
  }
  return shape;
}

Array Reshape(const Array& x, Shape shape) {
  if (const auto rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    *rest = x.elements() / std::max<int64_t>(Product(shape), 1);
  }
  if (Product(shape) != x.elements()) {
    throw BadInput("cannot reshape {} to {}", ToString(x.shape()), ToString(shape));
  }
  if (shape == x.shape()) return x;
  if (x.elements() == 0) return {x.type, shape, Numbers()};
  Axis runs = MergedRuns(x, 1);
  auto next = runs.begin();
  Array y = x;
  y.axes.resize(1);
  for (int64_t left : shape) {
    Axis& axis = y.axes.emplace_back();
    while (left > 1) {
      const int64_t taken = std::min(left, next->size);
      if (left % taken != 0 || next->size % taken != 0) {
        if (x.is_constant()) return {x.type, shape, NumbersOf(x)};
        return {x.type, shape, Dense(x.memory->graph(), x, {-1}), x.groups()};
      }
      left /= taken;
      next->size /= taken;
      axis.push_back({taken, next->size * next->stride});
      if (next->size == 1) ++next;
    }
  }
  return y;
}

Array Transpose(const Array& x, const Axes& order) {
  if (!std::ranges::is_permutation(order, AxesFrom(0, x.rank()))) {
    throw BadInput("a transpose of {} must name each axis once", ToString(x.shape()));
  }
  Array y = x;
  for (int axis = 0; axis < x.rank(); ++axis) y.axes[axis + 1] = x.axes[order[axis] + 1];
  return y;
}

Array MoveAxis(const Array& x, int64_t from, int64_t to) {
  Axes order = AxesFrom(0, x.rank());
  order.erase(order.begin() + CheckedAxis(from, x.rank()));
  order.insert(order.begin() + CheckedAxis(to, x.rank()), CheckedAxis(from, x.rank()));
  return Transpose(x, order);
}

Array Broadcast(const Array& x, const Shape& shape) {
  if (BroadcastShape(x.shape(), shape) != shape) {
    throw BadInput("the shape {} does not broadcast to {}", ToString(x.shape()), ToString(shape));
  }
  if (Product(shape) == 0) return {x.type, shape, Numbers()};
  Array y = x;
  y.axes.insert(y.axes.begin() + 1, shape.size() - x.rank(), {});
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (y.axes[axis + 1].empty()) y.axes[axis + 1] = Repeated(shape[axis]);
  }
  return y;
}

Array Compact(Array x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.Repeats(axis)) x.axes[axis + 1].clear();
  }
  return x;
}

Array Ungrouped(Array x) {
  x.axes.emplace(x.axes.begin());
  return x;
}

Array Grouped(Array x) {
  if (x.Repeats(0)) x.axes[1].clear();
  x.axes.erase(x.axes.begin());
  return x;
}

Numbers NumbersOf(const Array& x) {
  if (!x.is_constant()) throw BadInput("it needs a constant where it has a computed tensor");
  return Gathered(*x.numbers, MergedRuns(x, 1));
}

Shape IntegersOf(const Array& x) {
  // Exporters write the greatest int64 for "to the end". This leaves room to add and subtract.
  constexpr double kFar = 0x1p60;
  Shape integers;
  for (const double number : NumbersOf(x)) {
    integers.push_back(static_cast<int64_t>(number > -kFar ? std::min(number, kFar) : -kFar));
  }
  return integers;
}

Value Dense(Graph& graph, const Array& x, const Shape& as) {
  if (x.elements() == 0) throw BadInput("it cannot compute with the empty {}", ToString(x.shape()));
  Axis stored;
  Shape all;
  Shape distinct;
  std::vector<double> strides;
  for (const Run& run : MergedRuns(x, 0)) {
    all.push_back(run.size);
    distinct.push_back(run.stride == 0 ? 1 : run.size);
    if (run.stride == 0) continue;
    stored.push_back(run);
    strides.push_back(static_cast<double>(run.stride));
  }
  std::optional<Value> y = x.memory;
  if (x.is_constant()) {
    const Numbers numbers = Gathered(*x.numbers, stored);
    y = Constant(graph, {std::ssize(numbers)}, {numbers.begin(), numbers.end()});
  } else if (const Axes order = Descending(strides); !std::ranges::is_sorted(order)) {
    Shape sizes;
    for (const int run : order) sizes.push_back(stored[run].size);
    y = lionet::Transpose(Reshape(*y, sizes), Inverse(order));
  }
  return Reshape(all == distinct ? *y : Broadcast(Reshape(*y, distinct), all), as);
}

Value Weights(Graph& graph, const Array& x) {
  if (x.groups() > 1) {
    throw BadInput("its weights are computed from the samples, which needs a free batch axis");
  }
  return Dense(graph, x, x.shape());
}

Arrays Along(Graph& graph, Arrays xs, int axis, Place place,
             const std::function<Values(const Values&)>& apply) {
  axis = CheckedAxis(axis, xs.at(0).rank()) + 1;
  const int64_t groups = std::ranges::max(xs, {}, &Array::groups).groups();
  for (Array& x : xs) {
    x = Ungrouped(x);
    x = Broadcast(x, WithSize(x.shape(), 0, groups));
  }
  const Shape shape = xs[0].shape();
  for (int other = 0; other < std::ssize(shape); ++other) {
    const auto repeats = [&](const Array& x) { return x.Repeats(other); };
    if (other == axis || !std::ranges::all_of(xs, repeats)) continue;
    for (Array& x : xs) x.axes[other + 1].clear();
  }
  const Array lead = std::ranges::max(
      xs, {}, [](const Array& x) { return x.memory ? x.memory->type().elements() : 0; });
  const auto [sizes, own, order] = Unfolding(lead, axis, place);
  Shape lying;
  for (const int run : order) lying.push_back(sizes[run]);
  const int middle = Inverse(order)[own];
  const int64_t outer = Product({lying.begin(), lying.begin() + middle});

  Values inputs;
  for (const Array& x : xs) {
    const Array unfolded = Reshape(x, WithSize(sizes, own, x.size(axis)));
    inputs.push_back(Dense(graph, Transpose(unfolded, order), {outer, x.size(axis), -1}));
  }
  Arrays ys;
  for (const Value output : apply(inputs)) {
    const int64_t size = output.size(1);
    const Array y = Transpose({xs[0].type, WithSize(lying, middle, size), output}, Inverse(order));
    ys.push_back(Grouped(
        Broadcast(Reshape(y, WithSize(lead.shape(), axis, size)), WithSize(shape, axis, size))));
  }
  return ys;
}

Array AlongRows(Graph& graph, const Array& x, int axis, const std::function<Value(Value)>& apply) {
  return Along(graph, {x}, axis, Place::kInnermost, [&](const Values& rows) {
    return Values{apply(Reshape(rows[0], {rows[0].size(0), -1}))};
  })[0];
}

}  // namespace lionet::onnx
