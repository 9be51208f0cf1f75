// ONNX's attention and rotary positions, and the attention that exporters spell out:
//   MatMul(dropout(Softmax(scale * MatMul(q, k^T) + mask)), v)
// Where the mask only hides keys, that becomes Lionet's op, which stores no scores. With any other
// bias the scores are stored.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

// A bias of at most this leaves its key no weight. BERT's is the mildest in use.
constexpr double kHides = -1e4;
// From here down, adding it to a score also rounds that score away.
constexpr double kSwallows = -1e8;
constexpr int64_t kDeepestHead = 256;

// scale * q k^T, with some of it hidden.
struct Scores {
  // False if the bias does more than hide.
  bool Add(const Array& bias) {
    Numbers levels;
    if (bias.is_constant()) levels = *bias.numbers;
    if (bias.curve && bias.curve->is_flag) levels = {bias.curve->values[0], bias.curve->values[1]};
    const auto is_plain = [](double level) { return level == 0 || level <= kHides; };
    if (levels.empty() || !std::ranges::all_of(levels, is_plain)) return false;
    Hide(Greater(bias, kHides), std::ranges::min(levels));
    return true;
  }
  void Hide(const Array& seen, double bias) {
    if (seen.Single() == 1) return;
    masks.push_back(seen);
    lowest = std::min(lowest, bias);
  }

  Array q;  // [B..., Tq, D]
  Array k;  // [B..., Tk, D]
  double scale = 1;
  Arrays masks{};     // 1 for what is seen. They broadcast to the scores.
  double lowest = 0;  // The lowest bias that they stand for.
  Arrays biases{};    // Those that do more than hide.
};

// x without a constant factor, which goes into `scale`.
Array Unscaled(Array x, double& scale) {
  if (const std::optional<double> slope = x.curve ? x.curve->Slope() : std::nullopt) {
    scale *= *slope;
    x.memory = x.curve->root;
    x.curve.reset();
  }
  return x;
}

// Heads may share an axis with the sequences. They are then what lies inside the time steps.
int64_t HeadsOf(const Array& q) {
  if (q.rank() != 3) return q.size(-3);
  const Axis& runs = q.axes[1];
  return !runs.empty() && runs.back().stride < q.stride(1) ? runs.back().size : 1;
}

// softmax(scores) v by one op, if it can be.
std::optional<Array> Attend(Context& context, Scores scores, const Array& v, double dropout) {
  Array q = Unscaled(scores.q, scores.scale);
  const Array k = Unscaled(scores.k, scores.scale);
  if (q.rank() < 3 || k.shape() != v.shape() || q.size(-1) > kDeepestHead ||
      WithSize(q.shape(), q.rank() - 2, k.size(-2)) != k.shape() || q.elements() == 0) {
    return std::nullopt;
  }
  const int64_t groups = context.groups;
  const int64_t heads = HeadsOf(q);
  const int64_t queries = q.size(-2);
  const int64_t keys = k.size(-2);
  const Shape all = WithSize(q.shape(), q.rank() - 1, keys);
  const auto by_head = [&](const Array& x) {
    return Reshape(x, {-1, heads, x.size(-2), x.size(-1)});
  };
  const auto dense = [&](const Array& x, const Shape& as) {
    return Dense(context.graph, Broadcast(Ungrouped(x), WithSize(Ungrouped(x).shape(), 0, groups)),
                 as);
  };
  AttentionOptions options{.scale = scores.scale, .dropout = static_cast<float>(dropout)};
  std::optional<Array> seen;  // [N, 1, 1, Tk]
  for (const Array& given : scores.masks) {
    if (BroadcastShape(given.shape(), all) != all) return std::nullopt;
    const Array mask = by_head(Broadcast(given, all));
    if (mask.Repeats(1) && mask.Repeats(2)) {
      seen = Min(Broadcast(Compact(mask), {mask.size(0), 1, 1, keys}), seen.value_or(1));
    } else if (mask.is_constant() &&
               Equal(mask, Greater(Iota(keys), Iota(queries, 1))).Single() == 0) {
      options.causal = true;
    } else {
      return std::nullopt;
    }
  }
  q = by_head(q);
  if (seen && std::isinf(scores.lowest)) {
    options.mask = dense(*seen, {-1, keys});
  } else if (seen) {
    if (options.causal) return std::nullopt;
    // A finite bias on all keys hides none, though it may swallow their scores.
    const Array any = Reduce(Operator::kMax, StopGradient(*seen), {3});
    options.mask = dense(Max(*seen, Not(any)), {-1, keys});
    if (scores.lowest <= kSwallows) q = q * any;
  }
  if (dropout > 0) {
    // The op numbers its draws by sequence, so no two micro-batches may have one number.
    if (context.layer == nullptr || groups * q.size(0) != context.layer->rows())
      return std::nullopt;
    options.noise = context.layer->DrawNoise();
  }
  const auto by_step = [&](const Array& x) {
    return dense(MoveAxis(x, 1, 2), {-1, x.size(2), heads, x.size(3)});
  };
  const Values qkv = {by_step(q), by_step(by_head(k)), by_step(by_head(v))};
  const Array y(v.type, MoveAxis(q, 1, 2).shape(), Attention(qkv[0], qkv[1], qkv[2], options),
                groups);
  return Reshape(MoveAxis(y, 2, 1), scores.q.shape());
}

// The same by two products. Keys that nothing sees make each row of scores a multiple of 16 bytes,
// which the products and the softmax would otherwise copy or read number by number.
Array AttendThroughScores(Graph& graph, Scores scores, const Array& v) {
  const Array q = Unscaled(scores.q, scores.scale);
  const Array k = Unscaled(scores.k, scores.scale);
  const int last = k.rank() - 1;
  const int64_t keys = k.size(-2);
  const int64_t more = RoundUp<int64_t>(keys, 8) - keys;
  Array all = MatMul(graph, q, MoveAxis(Pad(k, last - 1, 0, more, 0), -1, -2)) * scores.scale;
  for (double filling = -INFINITY; const Array& given : scores.biases) {
    // With an axis for each run, those along which it only repeats are not copied.
    const Array bias = Broadcast(given, WithSize(all.shape(), last, keys));
    Shape runs;
    for (int axis = 0; axis < last; ++axis) {
      for (const Run& run : bias.axes[axis + 1]) runs.push_back(run.size);
    }
    const auto inner = static_cast<int>(runs.size());
    runs.push_back(-1);
    const Array rows = Compact(Reshape(bias, runs));
    const Array padded = Pad(Broadcast(rows, WithSize(rows.shape(), inner, keys)), inner, 0, more,
                             std::exchange(filling, 0));
    all = Reshape(Reshape(all, runs) + padded, all.shape());
  }
  return MatMul(graph, Softmax(graph, all, last), Pad(v, last - 1, 0, more, 0));
}

// Whether only its batch axes differ from those of its input.
bool IsRebatched(const Traced& t) {
  return t.IsFrom("Reshape") && t.array.rank() > 2 && t[0].array.rank() > 2 &&
         t.array.size(-1) == t[0].array.size(-1) && t.array.size(-2) == t[0].array.size(-2);
}

void Rebatch(Scores& scores, const Shape& from, const Shape& to) {
  const int last = static_cast<int>(to.size()) - 1;
  for (Arrays* terms : {&scores.masks, &scores.biases}) {
    for (Array& term : *terms) term = Reshape(Broadcast(term, from), to);
  }
  const Shape queries = WithSize(to, last, scores.q.size(-1));
  scores.q = Reshape(scores.q, queries);
  scores.k = Reshape(scores.k, WithSize(queries, last - 1, to.back()));
}

// `steps` is how many more nodes may lie between t and the product.
std::optional<Scores> MatchScores(const Traced& t, int steps) {
  if (t.IsFrom("MatMul")) {
    const Array& q = t[0].array;
    const Array& turned = t[1].array;
    if (q.rank() < 3 || q.rank() != turned.rank()) return std::nullopt;
    const Array k = MoveAxis(turned, -1, -2);
    if (WithSize(q.shape(), q.rank() - 2, k.size(-2)) != k.shape()) return std::nullopt;
    return Scores{q, k};
  }
  const bool selects = t.IsFrom("Where");
  const bool scales = t.IsFrom("Mul") || t.IsFrom("Div");
  if (steps > 0 && IsRebatched(t)) {
    std::optional<Scores> scores = MatchScores(t[0], steps - 1);
    if (scores) Rebatch(*scores, t[0].array.shape(), t.array.shape());
    return scores;
  }
  if (steps == 0 || !(selects || scales || t.IsFrom("Add"))) return std::nullopt;
  for (const int side : {0, 1}) {
    const Traced& main = t[selects ? side + 1 : side];
    const Array& other = t[selects ? 2 - side : 1 - side].array;
    if (main.array.shape() != t.array.shape() || (t.IsFrom("Div") && side == 1)) continue;
    std::optional<Scores> scores = MatchScores(main, steps - 1);
    if (!scores) continue;
    if (scales) {
      if (!other.Single() || !scores->masks.empty() || !scores->biases.empty()) continue;
      scores->scale *= t.IsFrom("Mul") ? *other.Single() : 1 / *other.Single();
    } else if (selects) {
      if (!(other.Single().value_or(0) <= kHides)) continue;
      scores->Hide(side == 0 ? t[0].array : Not(t[0].array), std::min(*other.Single(), kSwallows));
    } else if (!scores->Add(other)) {
      scores->biases.push_back(other);
    }
    return scores;
  }
  return std::nullopt;
}

// [N, T, H * D] as [N, H, T, D].
Array SplitHeads(const Array& x, int64_t heads) {
  return x.rank() == 3 ? MoveAxis(Reshape(x, {x.size(0), x.size(1), heads, -1}), 2, 1) : x;
}

Array JoinHeads(const Array& y, const Array& like) {
  return like.rank() == 3 ? Reshape(MoveAxis(y, 1, 2), {y.size(0), y.size(2), -1}) : y;
}

Array AttentionOp(const Call& c) {
  if (c.Has(4) || c.Has(6)) throw BadInput("a cache of keys and values is not supported");
  const Array q = SplitHeads(c[0], c.Int("q_num_heads", 1));
  // Each head of k and v, once for each head of q that reads it.
  const auto shared = [&](const Array& given) {
    const Array x = SplitHeads(given, c.Int("kv_num_heads", 1));
    Shape shape = {x.size(0), x.size(1), 1, x.size(2), x.size(3)};
    const Array once = Reshape(x, shape);
    shape[2] = q.size(1) / std::max<int64_t>(x.size(1), 1);
    return Reshape(Broadcast(once, shape), WithSize(x.shape(), 1, q.size(1)));
  };
  const Array v = shared(c[2]);
  Scores scores{q, shared(c[1]), c.Float("scale", 1 / std::sqrt(q.size(3)))};
  Arrays biases;
  if (c.Flag("is_causal")) {
    biases.push_back(Select(Greater(Iota(v.size(2)), Iota(q.size(2), 1)), -INFINITY, 0));
  }
  if (c.Has(3)) biases.push_back(c[3].type == Type::kBool ? Select(c[3], 0, -INFINITY) : c[3]);
  const double cap = c.Float("softcap", 0);
  if (cap == 0 && std::ranges::all_of(biases, [&](const Array& x) { return scores.Add(x); })) {
    if (const std::optional<Array> y = Attend(c.context, scores, v, 0)) return JoinHeads(*y, c[0]);
  }
  Graph& graph = c.context.graph;
  Array all = MatMul(graph, q, MoveAxis(scores.k, -1, -2)) * scores.scale;
  if (cap != 0) all = Tanh(all / cap) * cap;
  for (const Array& bias : biases) all = all + bias;
  return JoinHeads(MatMul(graph, Softmax(graph, all, 3), v), c[0]);
}

Array RotaryEmbedding(const Call& c) {
  const Array x = SplitHeads(c[0], c.Int("num_heads", 1));
  const int64_t given = c.Int("rotary_embedding_dim", 0);
  const int64_t half = (given > 0 ? given : x.size(3)) / 2;
  const auto table = [&](size_t input) {
    const Array rows = c.Has(3) ? Take(c[input], 0, c[3]) : c[input];
    return Reshape(Slice(rows, CheckedAxis(2, rows.rank()), 0, half), {-1, 1, x.size(2), 1, half});
  };
  const Arrays parts = Split(x, CheckedAxis(3, x.rank()), {2 * half, x.size(3) - 2 * half});
  // The two features of a pair, along axis 3.
  const int pair_axis = c.Flag("interleaved") ? 4 : 3;
  const Shape paired = WithSize({x.size(0), x.size(1), x.size(2), half, half}, pair_axis, 2);
  const Arrays pair = Split(MoveAxis(Reshape(parts[0], paired), pair_axis, 3), 3, {1, 1});
  const Array turned =
      Concat({pair[0] * table(1) - pair[1] * table(2), pair[1] * table(1) + pair[0] * table(2)}, 3);
  return JoinHeads(Concat({Reshape(MoveAxis(turned, 3, pair_axis), parts[0].shape()), parts[1]}, 3),
                   c[0]);
}

const Registration<Rule> kAttentionOps[] = {
    {{"Attention"}, {AttentionOp}},
    {{"RotaryEmbedding"}, {RotaryEmbedding}},
};

}  // namespace

std::optional<Array> RecognizeAttention(const Call& call) {
  const Array& v = call[1];
  const Shape shape = call[0].shape();
  const Traced* t = call.inputs[0];
  double dropout = 0;
  bool drops_nans = false;
  while (!t->IsFrom("Softmax")) {
    if (t->IsFrom("Dropout") && dropout == 0 && t->name == t->node->output(0)) {
      dropout = DropoutRatio({call.context, *t->node, t->inputs});
      t = t->inputs[0];
    } else if (t->IsFrom("Where") && (*t)[0].IsFrom("IsNaN") && &(*t)[0][0] == &(*t)[2] &&
               (*t)[1].array.Single() == 0 && t->array.shape() == (*t)[2].array.shape()) {
      drops_nans = true;
      t = t->inputs[2];
    } else if (IsRebatched(*t)) {
      t = t->inputs[0];
    } else {
      return std::nullopt;
    }
  }
  const Call softmax{call.context, *t->node, t->inputs};
  if (softmax.Axis(call.context.opset < 13 ? 1 : -1) != t->array.rank() - 1) return std::nullopt;
  constexpr int kMostSteps = 8;
  std::optional<Scores> scores = MatchScores((*t)[0], kMostSteps);
  if (!scores) return std::nullopt;
  Rebatch(*scores, t->array.shape(), shape);
  if (scores->biases.empty()) return Attend(call.context, *scores, v, dropout);
  if (dropout > 0 || drops_nans || !scores->masks.empty() || v.rank() != scores->k.rank()) {
    return std::nullopt;
  }
  return AttendThroughScores(call.context.graph, *scores, v);
}

}  // namespace lionet::onnx
