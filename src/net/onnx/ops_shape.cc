// ONNX's ops that make constants, and those that rearrange, cut and join tensors.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "job/excerpt.h"
#include "job/limits.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

template <typename Range>
Array Vector(Type type, const Range& numbers) {
  return {type, {std::ssize(numbers)}, Numbers(numbers.begin(), numbers.end())};
}

Array ConstantOp(const Call& c) {
  if (const auto* one = c.Find("value_float")) return {Type::kFloat, {}, Numbers{one->f()}};
  if (const auto* one = c.Find("value_int")) return {Type::kInt64, {}, Numbers(1, one->i())};
  if (const auto* list = c.Find("value_floats")) return Vector(Type::kFloat, list->floats());
  if (const auto* list = c.Find("value_ints")) return Vector(Type::kInt64, list->ints());
  return ArrayOf(c.Required("value").t());
}

Array ConstantOfShape(const Call& c) {
  const AttributeProto* value = c.Find("value");
  return Broadcast(value != nullptr ? Reshape(ArrayOf(value->t()), {}) : Cast(0, Type::kFloat),
                   IntegersOf(c[0]));
}

Array RangeOp(const Call& c) {
  const double count = std::ceil((c.Number(1) - c.Number(0)) / c.Number(2));
  if (!(count <= kMostIndices)) throw BadInput("its range has more than 2^24 numbers");
  return c[0] + Cast(Iota(static_cast<int64_t>(std::max(count, 0.0))), c[0].type) * c[2];
}

// [rows, columns]: by how much each place lies right of the main diagonal.
Array Diagonals(const Array& x) { return Iota(x.size(-1)) - Iota(x.size(-2), 1); }

Array ShapeOp(const Call& c) {
  const Shape shape = c[0].shape();
  const auto place = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + c[0].rank() : axis, 0, c[0].rank());
  };
  const int64_t start = place(c.Int("start", 0));
  const int64_t end = std::max(start, place(c.Int("end", c[0].rank())));
  return Vector(Type::kInt64, Shape(shape.begin() + start, shape.begin() + end));
}

Array ReshapeOp(const Call& c) {
  Shape shape = IntegersOf(c[1]);
  for (int axis = 0; axis < std::ssize(shape) && !c.Flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = c[0].size(axis);
  }
  return Reshape(c[0], shape);
}

Array FlattenOp(const Call& c) {
  const Shape shape = c[0].shape();
  const auto cut = c.Int("axis", 1) == c[0].rank() ? shape.end() : shape.begin() + c.Axis(1);
  return Reshape(c[0], {Product({shape.begin(), cut}), Product({cut, shape.end()})});
}

Array Squeeze(const Call& c) {
  const Axes axes = CheckedAxes(c.IntsOrInput("axes", 1), c[0].rank());
  Shape shape;
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    const bool goes = axes.empty() ? c[0].size(axis) == 1 : std::ranges::count(axes, axis) > 0;
    if (!goes) shape.push_back(c[0].size(axis));
  }
  return Reshape(c[0], shape);
}

Array Unsqueeze(const Array& x, const Shape& places) {
  Axes axes = CheckedAxes(places, x.rank() + static_cast<int>(places.size()));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return Reshape(x, shape);
}

Array TransposeOp(const Call& c) {
  Axes reversed = AxesFrom(0, c[0].rank());
  std::ranges::reverse(reversed);
  return Transpose(c[0],
                   c.Find("perm") != nullptr ? CheckedAxes(c.Ints("perm"), c[0].rank()) : reversed);
}

Array Tile(const Call& c) {
  const Shape repeats = IntegersOf(c[1]);
  Shape single;
  Shape repeated;
  Shape merged;
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    single.insert(single.end(), {1, c[0].size(axis)});
    repeated.insert(repeated.end(), {repeats.at(axis), c[0].size(axis)});
    merged.push_back(Product({repeats[axis], c[0].size(axis)}));
  }
  return Reshape(Broadcast(Reshape(c[0], single), repeated), merged);
}

Array SliceOp(const Call& c) {
  const Shape starts = c.IntsOrInput("starts", 1);
  const Shape ends = c.IntsOrInput("ends", 2);
  const Shape axes = c.IntsOrInput("axes", 3, IntegersOf(Iota(std::ssize(starts))));
  const Shape steps = c.IntsOrInput("steps", 4, Shape(starts.size(), 1));
  Array y = c[0];
  for (size_t i = 0; i < starts.size(); ++i) {
    const int axis = CheckedAxis(axes.at(i), y.rank());
    const int64_t size = y.size(axis);
    const int64_t step = steps.at(i);
    if (step == 0) throw BadInput("its step is 0");
    if (size == 0) continue;
    const auto place = [&](int64_t index, int64_t least) {
      return std::clamp(index < 0 ? index + size : index, least, step > 0 ? size : size - 1);
    };
    const int64_t start = place(starts[i], 0);
    const int64_t length = (place(ends.at(i), step > 0 ? 0 : -1) - start) * (step > 0 ? 1 : -1);
    const int64_t count = CeilDiv(std::max<int64_t>(length, 0), std::abs(step));
    y = step == 1
            ? Slice(y, axis, start, count)
            : Take(y, axis, Iota(count) * static_cast<double>(step) + static_cast<double>(start));
  }
  return y;
}

// Parts of that size, but for a shorter last one.
Shape EqualParts(int64_t whole, int64_t size) {
  if (size < 1 || whole / size > kMaxTimeSteps) throw BadInput("it cannot cut parts of {}", size);
  Shape sizes(whole / size, size);
  if (whole % size != 0) sizes.push_back(whole % size);
  return sizes;
}

Arrays SplitOp(const Call& c) {
  Shape sizes = c.IntsOrInput("split", 1);
  if (sizes.empty()) {
    const int64_t whole = c[0].size(c.Axis(0));
    sizes = EqualParts(whole, CeilDiv(whole, int64_t{c.node.output_size()}));
    sizes.resize(c.node.output_size());
  }
  return Split(c[0], c.Axis(0), sizes);
}

Array PadOp(const Call& c) {
  const Shape pads = c.IntsOrInput("pads", 1);
  const Axes axes =
      c.Has(3) ? CheckedAxes(IntegersOf(c[3]), c[0].rank()) : AxesFrom(0, c[0].rank());
  const std::string mode = c.Text("mode", "constant");
  Array y = c[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = pads.at(i);
    const int64_t after = pads.at(i + axes.size());
    if (mode == "constant" || (before <= 0 && after <= 0)) {
      y = Pad(y, axes[i], before, after, c.Has(2) ? Reshape(c[2], {}) : c.Float("value", 0));
      continue;
    }
    const auto last = static_cast<double>(y.size(axes[i]) - 1);
    Array places = Iota(y.size(axes[i]) + before + after) - static_cast<double>(before);
    if (mode == "edge" || last == 0) {
      places = Clip(places, 0, last);
    } else if (mode == "reflect") {
      places = last - Abs(Wrapped(places, 2 * last) - last);
    } else if (mode == "wrap") {
      places = Wrapped(places, last + 1);
    } else {
      throw BadInput("it has no mode '{}'", Excerpt(mode));
    }
    y = Take(y, axes[i], places);
  }
  return y;
}

Array DepthToSpace(const Call& c) {
  const Array& x = c[0];
  const int64_t block = c.Int("blocksize", 0);
  const Array y = c.Text("mode", "DCR") == "CRD"
                      ? Transpose(Reshape(x, {x.size(0), -1, block, block, x.size(2), x.size(3)}),
                                  {0, 1, 4, 2, 5, 3})
                      : Transpose(Reshape(x, {x.size(0), block, block, -1, x.size(2), x.size(3)}),
                                  {0, 3, 4, 1, 5, 2});
  return Reshape(y, {x.size(0), -1, x.size(2) * block, x.size(3) * block});
}

Array SpaceToDepth(const Call& c) {
  const Array& x = c[0];
  const int64_t block = std::max<int64_t>(c.Int("blocksize", 0), 1);
  const int64_t height = x.size(2) / block;
  const int64_t width = x.size(3) / block;
  const Array blocks = Reshape(x, {x.size(0), x.size(1), height, block, width, block});
  return Reshape(Transpose(blocks, {0, 3, 5, 1, 2, 4}), {x.size(0), -1, height, width});
}

Array Trilu(const Call& c) {
  const Array beyond = Diagonals(c[0]) - (c.Has(1) ? Reshape(c[1], {}) : 0);
  return Select(c.Flag("upper", true) ? Greater(0, beyond) : Greater(beyond, 0), 0, c[0]);
}

Arrays SplitToSequence(const Call& c) {
  const int axis = c.Axis(0);
  const Shape given = c.Has(1) ? IntegersOf(c[1]) : Shape{1};
  const bool lists = c.Has(1) && c[1].rank() == 1;
  Arrays parts = Split(c[0], axis, lists ? given : EqualParts(c[0].size(axis), given[0]));
  if (c.Has(1) || c.Flag("keepdims", true)) return parts;
  Shape shape = c[0].shape();
  shape.erase(shape.begin() + axis);
  for (Array& part : parts) part = Reshape(part, shape);
  return parts;
}

Array ConcatFromSequence(const Call& c) {
  Arrays parts = c.Sequence(0);
  for (Array& part : parts) {
    if (c.Flag("new_axis")) part = Unsqueeze(part, {c.Int("axis", 0)});
  }
  return Concat(parts, CheckedAxis(c.Int("axis", 0), parts.at(0).rank()));
}

Array SequenceAt(const Call& c) {
  const int64_t place = IntegersOf(c[1]).at(0);
  return c.Sequence(0).at(place < 0 ? place + std::ssize(c.Sequence(0)) : place);
}

Arrays SequenceInsert(const Call& c) {
  Arrays parts = c.Sequence(0);
  const int64_t count = std::ssize(parts);
  const int64_t place = c.Has(2) ? IntegersOf(c[2])[0] : count;
  if (std::abs(place) > count) throw BadInput("a sequence of {} has no place {}", count, place);
  parts.insert(parts.begin() + (place < 0 ? place + count : place), c[1]);
  return parts;
}

const Registration<Rule> kConstantOps[] = {
    {{"Constant"}, {ConstantOp}},
    {{"ConstantOfShape"}, {ConstantOfShape, "c"}},
    {{"EyeLike"},
     {[](const Call& c) {
        const Type type = TypeOf(c.Int("dtype", static_cast<int>(c[0].type)));
        return Cast(Equal(Diagonals(c[0]), static_cast<double>(c.Int("k", 0))), type);
      },
      "h"}},
    {{"Range"}, {RangeOp, "ccc"}},
    {{"Shape"}, {ShapeOp, "h"}},
    {{"Size"},
     {[](const Call& c) { return Cast(static_cast<double>(c[0].elements()), Type::kInt64); }, "h"}},
};

const Registration<Rule> kShapeOps[] = {
    {{"Concat"}, {[](const Call& c) {
       return Concat(c.All(), static_cast<int>(std::clamp<int64_t>(c.Int("axis", 0), -999, 999)));
     }}},
    {{"DepthToSpace"}, {DepthToSpace}},
    {{"Expand"},
     {[](const Call& c) { return Broadcast(c[0], BroadcastShape(c[0].shape(), IntegersOf(c[1]))); },
      "-c"}},
    {{"Flatten"}, {FlattenOp}},
    {{"Pad"}, {PadOp, "-c-c"}},
    {{"Reshape"}, {ReshapeOp, "-c"}},
    {{"Slice"}, {SliceOp, "-cccc"}},
    {{"SpaceToDepth"}, {SpaceToDepth}},
    {{"Split"}, {SplitOp, "-c"}},
    {{"Squeeze"}, {Squeeze, "-c"}},
    {{"Tile"}, {Tile, "-c"}},
    {{"Transpose"}, {TransposeOp}},
    {{"Trilu"}, {Trilu}},
    {{"Unsqueeze"},
     {[](const Call& c) { return Unsqueeze(c[0], c.IntsOrInput("axes", 1)); }, "-c"}},
};

const Registration<Rule> kSequenceOps[] = {
    {{"ConcatFromSequence"}, {ConcatFromSequence}},
    {{"SequenceAt"}, {SequenceAt, "-c"}},
    {{"SequenceConstruct"}, {[](const Call& c) { return c.All(); }, "", true}},
    {{"SequenceEmpty"}, {[](const Call& /*c*/) { return Arrays(); }, "", true}},
    {{"SequenceInsert"}, {SequenceInsert, "--c", true}},
    {{"SequenceLength"},
     {[](const Call& c) { return Cast(static_cast<double>(c.Sequence(0).size()), Type::kInt64); },
      "h"}},
    {{"SplitToSequence"}, {SplitToSequence, "-c", true}},
};

}  // namespace
}  // namespace lionet::onnx
