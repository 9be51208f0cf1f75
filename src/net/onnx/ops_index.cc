// ONNX's ops that read or write entries by their indices.
#include <algorithm>

#include "base/fail.h"
#include "job/excerpt.h"
#include "job/limits.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

// The place of each entry along one axis of a tensor of x's rank.
Array Places(const Array& x, int axis) { return Iota(x.size(axis), x.rank() - 1 - axis); }

Array GatherOp(const Call& c) {
  if (const std::optional<int> input = c[1].Input()) {
    int64_t& limit = c.context.index_limits.try_emplace(*input, kMostIndices).first->second;
    limit = std::min(limit, c[0].size(c.Axis(0)));
  }
  return Take(c[0], c.Axis(0), c[1]);
}

// x [B..., A..., R...] and indices [B..., I..., a], which name places on the axes A, as rows:
// x [B... * A..., R...] and one index for each place, [B..., I...].
std::pair<Array, Array> AsRowsAndIndices(const Array& x, const Array& indices, int64_t batch_axes) {
  const int64_t axes = batch_axes + indices.size(-1);
  if (batch_axes < 0 || batch_axes >= indices.rank() || axes > x.rank()) {
    throw BadInput("the indices {} do not fit {}", ToString(indices.shape()), ToString(x.shape()));
  }
  Shape places = indices.shape();
  places.pop_back();
  Array row = Cast(0, Type::kInt64);
  for (int axis = 0; axis < axes; ++axis) {
    const Array along =
        axis < batch_axes
            ? Places(indices, axis)
            : FromFront(Slice(indices, indices.rank() - 1, axis - batch_axes, 1), x.size(axis));
    row = row * static_cast<double>(x.size(axis)) + along;
  }
  Shape rows = x.shape();
  rows.insert(rows.erase(rows.begin(), rows.begin() + axes), -1);
  row = Broadcast(row, WithSize(indices.shape(), indices.rank() - 1, 1));
  return {Reshape(x, rows), Reshape(row, places)};
}

Array GatherND(const Call& c) {
  const auto [rows, indices] = AsRowsAndIndices(c[0], c[1], c.Int("batch_dims", 0));
  return Take(rows, 0, indices);
}

// What a scatter leaves in a place that it writes to.
Array Written(const Call& c, const Array& old, const Array& update) {
  const std::string reduction = c.Text("reduction", "none");
  if (reduction == "none") return update;
  if (reduction == "add") return old + update;
  if (reduction == "mul") return old * update;
  if (reduction == "max") return Max(old, update);
  if (reduction == "min") return Min(old, update);
  throw BadInput("it has no reduction '{}'", Excerpt(reduction));
}

// The new rows go after the old ones, and each place takes its own. Where several updates are for
// one place, each has a round of its own.
Array ScatterND(const Call& c) {
  auto [rows, indices] = AsRowsAndIndices(c[0], c[1], 0);
  const Shape places = IntegersOf(indices);
  const Array updates = Reshape(c[2], WithSize(rows.shape(), 0, std::ssize(places)));
  std::map<int64_t, size_t> counts;
  std::vector<std::pair<Numbers, Numbers>> rounds;  // The places, and their updates.
  for (size_t i = 0; i < places.size(); ++i) {
    const size_t round = counts[places[i]]++;
    if (round == kMaxCellSteps) throw BadInput("it writes one place over {} times", round);
    if (round == rounds.size()) rounds.emplace_back();
    rounds[round].first.push_back(static_cast<double>(places[i]));
    rounds[round].second.push_back(static_cast<double>(i));
  }
  const auto take = [](const Array& x, const Numbers& at) {
    return Take(x, 0, {Type::kInt64, {std::ssize(at)}, at});
  };
  for (const auto& [written, sources] : rounds) {
    const Array fresh = Written(c, take(rows, written), take(updates, sources));
    Numbers own = NumbersOf(Iota(rows.size(0)));
    for (size_t i = 0; i < written.size(); ++i) {
      own.at(static_cast<int64_t>(written[i])) = static_cast<double>(own.size() + i);
    }
    rows = take(Concat({rows, fresh}, 0), own);
  }
  return Reshape(rows, c[0].shape());
}

// A round for each entry of the indices along the axis.
Array ScatterElements(const Call& c) {
  const int axis = c.Axis(0);
  Array y = c[0];
  Array indices = FromFront(c[1], y.size(axis));
  Array updates = c[2];
  if (indices.rank() != y.rank() || updates.shape() != indices.shape()) {
    throw BadInput("the indices {} do not fit {}", ToString(indices.shape()), ToString(y.shape()));
  }
  if (indices.size(axis) > kMaxCellSteps) {
    throw BadInput("it writes more than {} entries along its axis", kMaxCellSteps);
  }
  for (int other = 0; other < y.rank(); ++other) {
    const int64_t rest = other == axis ? 0 : y.size(other) - indices.size(other);
    indices = Pad(indices, other, 0, rest, -1);
    updates = Pad(updates, other, 0, rest, 0);
  }
  for (int64_t i = 0; i < indices.size(axis); ++i) {
    y = Select(Equal(Places(y, axis), Slice(indices, axis, i, 1)),
               Written(c, y, Slice(updates, axis, i, 1)), y);
  }
  return y;
}

Array OneHotOp(const Call& c) {
  const int64_t depth = IntegersOf(c[1]).at(0);
  Shape column = c[0].shape();
  column.push_back(1);
  const Array hot = Equal(Reshape(FromFront(Cast(c[0], Type::kInt64), depth), column), Iota(depth));
  return MoveAxis(Select(hot, Take(c[2], 0, 1), Take(c[2], 0, 0)), -1, c.Int("axis", -1));
}

// The places at which a constant is not 0, as if it were flat.
Array Holding(const Array& x) {
  const Numbers numbers = NumbersOf(x);
  Numbers places;
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] != 0) places.push_back(static_cast<double>(i));
  }
  return {Type::kInt64, {std::ssize(places)}, places};
}

Array NonZero(const Call& c) {
  Array rest = Reshape(Holding(c[0]), {1, -1});
  Arrays rows;
  for (int axis = c[0].rank() - 1; axis >= 0; --axis) {
    const auto size = static_cast<double>(c[0].size(axis));
    rows.insert(rows.begin(), Wrapped(rest, size));
    rest = Floor(rest / size);
  }
  return Concat(rows, 0);
}

Array Compress(const Call& c) {
  return c.Find("axis") != nullptr ? Take(c[0], c.Axis(0), Holding(c[1]))
                                   : Take(Reshape(c[0], {-1}), 0, Holding(c[1]));
}

// Of equal entries Lionet's op takes the last first, so it gets them in reverse.
Arrays TopKOp(const Call& c) {
  const int axis = c.Axis(-1);
  const int64_t k = c.Has(1) ? IntegersOf(c[1])[0] : c.Int("k", 1);
  const auto last = static_cast<double>(c[0].size(axis) - 1);
  const Array scores = StopGradient(c.Flag("largest", true) ? c[0] : -c[0]);
  const Array reversed = Take(scores, axis, last - Iota(c[0].size(axis)));
  Array indices =
      last - AlongRows(c.context.graph, reversed, axis, [&](Value rows) { return TopK(rows, k); });
  indices.type = Type::kInt64;
  return {TakeAlong(c[0], axis, indices), indices};
}

const Registration<Rule> kIndexOps[] = {
    {{"Compress"}, {Compress, "-c"}},
    {{"Gather"}, {GatherOp}},
    {{"GatherElements"}, {[](const Call& c) { return TakeAlong(c[0], c.Axis(0), c[1]); }}},
    {{"GatherND"}, {GatherND}},
    {{"NonZero"}, {NonZero, "c"}},
    {{"OneHot"}, {OneHotOp, "-c"}},
    {{"ScatterElements", "Scatter"}, {ScatterElements}},
    {{"ScatterND"}, {ScatterND, "-c"}},
    {{"TopK"}, {TopKOp, "-c"}},
};

}  // namespace

Array TakeAlong(Array x, int axis, const Array& indices) {
  if (indices.rank() != x.rank()) {
    throw BadInput("the indices {} do not fit {}", ToString(indices.shape()), ToString(x.shape()));
  }
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) x = Slice(x, other, 0, indices.size(other));
  }
  const Array places = FromFront(indices, x.size(axis));
  // The axes along which the indices vary join the axis. Along the others, whole rows are taken.
  Axes order = AxesFrom(0, x.rank());
  std::erase(order, axis);
  const auto varies = [&](int other) { return !places.Repeats(other); };
  // NOLINTNEXTLINE(modernize-use-ranges): Clang 14 cannot parse the views of libstdc++ 12.
  const auto varying = std::stable_partition(order.begin(), order.end(), varies) - order.begin();
  if (varying == 0) {
    return Take(x, axis, Broadcast(Reshape(Compact(places), {-1}), {places.size(axis)}));
  }
  // One entry of each row, as a loss takes, is a masked sum, which has no limit on its size.
  if (places.size(axis) == 1) return Sum(Select(Equal(Places(x, axis), places), x, 0), {axis});
  order.insert(order.begin() + varying, axis);
  const Shape shape = Transpose(places, order).shape();
  const int64_t blocks = Product({shape.begin(), shape.begin() + varying});
  const auto size = static_cast<double>(x.size(axis));
  const Array within = Reshape(Transpose(Compact(places), order), {blocks, -1});
  const Array block = within.memory ? Counting(within.memory->graph(), blocks) : Iota(blocks);
  // An index outside its own block lies outside all of them.
  const Array all =
      Select(Equal(within, Clip(within, 0, size - 1)), within + Reshape(block, {blocks, 1}) * size,
             size * static_cast<double>(blocks));
  const Array rows = Reshape(Transpose(x, order), {blocks * x.size(axis), -1});
  const Array taken = Take(rows, 0, Broadcast(all, {blocks, places.size(axis)}));
  return Transpose(Reshape(taken, shape), Inverse(order));
}

}  // namespace lionet::onnx
