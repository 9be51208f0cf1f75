// Attention and its gradient. A thread takes one head of the keys of one sequence at a time, and
// passes strips of queries over it, so it only ever holds the scores [keys, strip].
//
// The queries lie across the lanes. So a softmax runs down columns, with no sum across lanes, and
// each strip of scores is already a panel for the next product. For instructions that multiply
// bfloat16, it is first rounded to that.
#include "backend/cpu/targets.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backend/cpu/amx.h"
#include "backend/cpu/blocks.h"
#include "backend/cpu/map_loops.h"
#include "backend/cpu/multiplier.h"
#include "backend/cpu/operand.h"
#include "backend/cpu/routine.h"
#include "graph/attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {
namespace {

// A wider strip would compute more of the scores that a causal mask hides.
constexpr int64_t kStrip = 2 * kLanes;

// One head of one sequence, and the queries [first, first + count) that are at hand.
struct Strip {
  int64_t sequence = 0;
  int64_t head = 0;
  int64_t first = 0;
  int64_t count = 0;
  // The keys [first_key, first_key + keys) hold all that any of them sees, and are at least one.
  // They start with a whole word.
  int64_t first_key = 0;
  int64_t keys = 0;
  // Each query's range of keys, counted from first_key.
  std::array<float, kStrip> begins = {};
  std::array<float, kStrip> ends = {};
  const int32_t* mask = nullptr;  // From first_key on, or null.
};

// A head of k or v, packed.
struct Head {
  float* rows;    // [Tk, D]: dense, as rows a power of two apart evict each other.
  float* turned;  // [D, Tk], if words hold pairs, since those lie along the depth.
};

// A thread's part of the scratch.
struct Workspace {
  Head k, v;
  float *dk, *dv;         // [Tk, D]
  float *p, *ds, *draws;  // [Tk, kStrip]
  float *halves, *pairs;  // p or ds in bfloat16, paired along the strip, and along the keys.
  float *turned, *rows;   // [D, kStrip], and [kStrip, D] in panels.
  float* spare;
};

// A few queries do not pay for turning the keys.
Multiplier MultiplierFor(const AttentionLayout& at, const Signature& signature) {
  const bool narrow = IsNarrow(signature.inputs[at.q.input].dtype);
  return narrow && at.q.steps >= 8 ? Bf16Multiplier() : Multiplier::kFloats;
}

// Few heads would leave threads idle, so the strips that meet a head of the keys are dealt out to
// several parts, by the shape alone. Each has a dk and a dv of its own, which are added in order.
int PartsOf(const AttentionLayout& at) {
  constexpr int64_t kLeastItems = 48;
  const int64_t strips = at.group() * CeilDiv(at.q.steps, kStrip);
  const int64_t wanted = CeilDiv(kLeastItems, at.sequences * at.k.heads);
  return static_cast<int>(std::max<int64_t>(1, std::min(wanted, strips / 6)));
}

class TiledAttention {
 public:
  TiledAttention(const Signature& signature, Team team)
      : at_(signature.op, signature.inputs),
        types_(signature),
        multiplier_(MultiplierFor(at_, signature)),
        backward_(std::holds_alternative<op::AttentionGrad>(signature.op)),
        keys_(at_.k.steps),
        width_(at_.depth),
        parts_(PartsOf(at_)),
        deck_(team, at_.sequences * at_.k.heads * parts_,
              at_.group() * std::max(at_.q.steps, kLanes) / parts_ * keys_ *
                  (4 + width_ / kProductsAFloat)),
        panels_(tiles() ? EqualPanels(width_, kTileSquare) : CutPanels(width_, width_)),
        adjacent_(Steps(1)),
        head_rows_(Steps(Words(width_))),
        turned_rows_(Steps(Spaced(Words(keys_) + kTileDepth))),
        sum_rows_(Steps(tiles() ? panels_.back().end() : width_)),
        strip_rows_(Steps(kStrip)),
        half_rows_(Steps(kStrip / 2)),
        draw_walks_{{{keys_, 1}, {kStrip, keys_}}, {{keys_ * kStrip, 0}}} {}

  std::string name() const { return NameOf(multiplier_); }
  int64_t scratch_floats() const {
    return deck_.threads() * thread_floats() +
           (has_parts() ? deck_.items() * 2 * head_floats() : 0);
  }

  void operator()(const Arguments& arguments) const {
    float* const sums = Data(arguments.scratch) + deck_.threads() * thread_floats();
    deck_.Deal([&](Share piece, int thread) {
      const TileSession session(tiles());
      Workspace space = Carve(Data(arguments.scratch) + thread * thread_floats());
      for (int64_t item = piece.begin; item < piece.end; ++item) {
        if (has_parts()) {
          space.dk = sums + item * 2 * head_floats();
          space.dv = space.dk + head_floats();
        }
        RunItem(arguments, item, space);
      }
    });
    if (has_parts()) AddParts(arguments, sums);
  }

 private:
  using Part = AttentionLayout::Part;

  bool tiles() const { return multiplier_ == Multiplier::kTiles; }
  bool pairs() const { return multiplier_ != Multiplier::kFloats; }
  bool has_parts() const { return backward_ && parts_ > 1; }
  int64_t Words(int64_t depth) const { return WordsOf(depth, multiplier_); }
  Offsets Steps(int64_t pitch) const {
    return Enumerate({{std::max({keys_, width_, kStrip}), pitch}});
  }

  // Each has room for AMX's whole squares, wherever the last one starts.
  int64_t padded_keys() const { return RoundUp(keys_, kTileSquare) + kTileSquare; }
  int64_t padded_width() const { return RoundUp(width_, kTileSquare); }
  int64_t head_floats() const { return padded_keys() * padded_width(); }
  int64_t strip_floats() const { return padded_keys() * kStrip + kLine; }
  int64_t turned_floats() const { return padded_width() * kStrip; }
  int64_t thread_floats() const {
    return Apart(7 * head_floats() + 5 * strip_floats() + 2 * turned_floats());
  }

  Workspace Carve(float* next) const {
    const auto head = [&] { return std::exchange(next, next + head_floats()); };
    const auto strip = [&] { return std::exchange(next, next + strip_floats()); };
    const auto turned = [&] { return std::exchange(next, next + turned_floats()); };
    return {{head(), head()}, {head(), head()}, head(),  head(),   strip(),  strip(),
            strip(),          strip(),          strip(), turned(), turned(), head()};
  }

  // A tensor's rows of one head, from the strip's first on.
  Operand RowsOf(const Arguments& arguments, int input, const Part& part,
                 const Strip& strip) const {
    return {types_.Input(arguments, input) + Offset(part, strip), part.step_stride, nullptr,
            pairs()};
  }
  static int64_t Offset(const Part& part, const Strip& strip) {
    return part.At(strip.sequence, strip.first, strip.head);
  }
  int64_t LogSumOffset(const Strip& strip) const {
    return (strip.sequence * at_.q.heads + strip.head) * at_.q.steps + strip.first;
  }

  // Items are (sequence, head of the keys, part).
  void RunItem(const Arguments& arguments, int64_t item, const Workspace& space) const {
    const Strip start = {item / parts_ / at_.k.heads, item / parts_ % at_.k.heads};
    // A cache is mostly empty, so only the keys that the last query reaches are packed.
    Strip last{.sequence = start.sequence, .first = at_.q.steps - 1, .count = 1};
    FindKeys(arguments, last);
    const Share keys = All(last.first_key + last.keys);
    PackHead(RowsOf(arguments, at_.k.input, at_.k, start), keys, true, backward_, space.k, space);
    PackHead(RowsOf(arguments, at_.v.input, at_.v, start), keys, backward_, !backward_, space.v,
             space);
    if (backward_) {
      std::fill_n(space.dk, keys_ * sum_rows_[1], 0.0F);
      std::fill_n(space.dv, keys_ * sum_rows_[1], 0.0F);
    }
    const int64_t group = at_.group();
    for (int64_t i = item % parts_; i / group * kStrip < at_.q.steps; i += parts_) {
      const int64_t first = i / group * kStrip;
      Strip strip{start.sequence, start.head * group + i % group, first,
                  std::min(kStrip, at_.q.steps - first)};
      FindKeys(arguments, strip);
      backward_ ? BackwardStrip(arguments, strip, space) : ForwardStrip(arguments, strip, space);
    }
    if (!backward_ || has_parts()) return;
    WriteGradient(arguments, at_.k, item, All(keys_), space.dk);
    WriteGradient(arguments, at_.v, item, All(keys_), space.dv);
  }

  // For Score, if it `scores`, and for Mix, if it `mixes`.
  void PackHead(const Operand& from, Share keys, bool scores, bool mixes, const Head& to,
                const Workspace& space) const {
    if (scores || !pairs())
      from.PackAlong(keys, All(width_), Words(width_), to.rows, head_rows_[1]);
    if (!mixes || !pairs()) return;
    const Panel all = {0, width_, padded_width()};
    const int64_t words = Words(keys.size()) + kTileDepth;
    from.PackAcross(keys, 0, {{&all, 1}, words, space.spare}, nullptr);
    TransposeBlock(space.spare, all.pitch, words, width_, to.turned, turned_rows_[1]);
  }

  // `head` is counted through the sequences.
  void WriteGradient(const Arguments& arguments, const Part& part, int64_t head, Share keys,
                     const float* sums) const {
    const int64_t offset = part.At(head / at_.k.heads, keys.begin, head % at_.k.heads);
    CopyBlock(sums + keys.begin * sum_rows_[1], sum_rows_[1], keys.size(), width_,
              types_.Output(arguments, part.gradient) + offset, part.step_stride);
  }

  // `sums` is [head, part, dk or dv].
  void AddParts(const Arguments& arguments, float* sums) const {
    const int64_t blocks = CeilDiv(keys_, kStrip);
    const int64_t pitch = sum_rows_[1];
    const int64_t heads = deck_.items() / parts_;
    deck_.team().For(heads * 2 * blocks, parts_ * kStrip * pitch, [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const int64_t head = i / blocks / 2;
        const int64_t is_v = i / blocks % 2;
        const Share keys = All(keys_).From(i % blocks * kStrip).First(kStrip);
        float* const total = sums + (head * parts_ * 2 + is_v) * head_floats();
        float* const rows = total + keys.begin * pitch;
        for (int64_t part = 1; part < parts_; ++part) {
          AddTo(rows + part * 2 * head_floats(), keys.size() * pitch, rows);
        }
        WriteGradient(arguments, is_v != 0 ? at_.v : at_.k, head, keys, total);
      }
    });
  }

  // Sets the strip's keys, from its queries.
  void FindKeys(const Arguments& arguments, Strip& strip) const {
    const auto row = [&](std::optional<int> input, int64_t size) {
      return input ? Input<int32_t>(arguments, *input) + strip.sequence * size : nullptr;
    };
    const int32_t* ids = row(at_.segments, keys_);
    const int64_t length =
        at_.lengths ? std::clamp<int64_t>(*row(at_.lengths, 1), 1, keys_) : keys_;
    const int64_t offset =
        at_.offset ? std::clamp<int64_t>(*row(at_.offset, 0), 0, keys_ - at_.q.steps) : 0;
    const int64_t window = at_.settings.window > 0 ? at_.settings.window : keys_ + at_.q.steps;
    int64_t run_begin = 0;
    int64_t run_end = ids != nullptr ? 0 : keys_;
    for (int64_t i = 0; i < strip.count; ++i) {
      const int64_t place = offset + strip.first + i;
      if (ids != nullptr && place >= run_end) {
        run_begin = run_end = place;
        while (run_begin > 0 && ids[run_begin - 1] == ids[place]) --run_begin;
        while (run_end < keys_ && ids[run_end] == ids[place]) ++run_end;
      }
      const int64_t begin = std::max(run_begin, place - window + 1);
      const int64_t end = std::min({run_end, length, place + (at_.settings.causal ? 1 : window)});
      if (i == 0) strip.first_key = std::min(begin, end - 1) & (pairs() ? ~1 : ~0);
      strip.keys = end - strip.first_key;
      strip.begins[i] = static_cast<float>(begin - strip.first_key);
      strip.ends[i] = static_cast<float>(strip.keys);
    }
    if (at_.mask) strip.mask = row(at_.mask, keys_) + strip.first_key;
  }

  // c = a b, perhaps plus c itself. AMX takes only an a whose columns are adjacent.
  void Times(Matrix<const float> a, int64_t rows, const Packed& b, float* c, const Offsets& c_rows,
             bool accumulate) const {
    if (!tiles()) return Multiply(a, rows, b, {c, c_rows.data(), adjacent_.data()}, accumulate);
    MultiplyTiles({a.data, a.rows[1], b.data, c, c_rows[1], rows, b.depth, b.panels.back().end(),
                   accumulate});
  }

  // scores [keys, kStrip] = head [keys, D] times the strip's rows, turned. Those are 0 in the lanes
  // past the strip's end.
  void Score(const Head& head, const Operand& rows, const Strip& strip, const Workspace& space,
             float* scores) const {
    Panel panel = {0, strip.count, kStrip};
    const Packed turned = {{&panel, 1}, Words(width_), space.turned, pairs()};
    if (strip.count < kStrip) std::fill_n(turned.data, turned.depth * kStrip, 0.0F);
    rows.PackTurned(All(width_), turned, space.spare);
    panel.width = RoundUp(strip.count, kLanes);
    Times({head.rows + strip.first_key * head_rows_[1], head_rows_.data(), adjacent_.data()},
          strip.keys, turned, scores, strip_rows_, false);
  }

  // Weights [keys, count] as Scatter and Mix take them. AMX adds whole squares of rows to dk and
  // dv.
  const float* Round(const float* weights, const Strip& strip, const Workspace& space) const {
    if (!pairs()) return weights;
    constexpr int64_t kPitch = kStrip / 2;
    Operand{weights, kStrip, nullptr, true}.PackAlong(All(strip.keys), All(strip.count),
                                                      Words(strip.count), space.halves, kPitch);
    std::fill(space.halves + strip.keys * kPitch,
              space.halves + RoundUp(strip.keys, kTileSquare) * kPitch, 0.0F);
    return space.halves;
  }

  // space.turned [D, kStrip] = head [keys, D]^T weights [keys, kStrip].
  void Mix(const Head& head, const float* weights, const Strip& strip,
           const Workspace& space) const {
    const Panel panel = {0, RoundUp(strip.count, kLanes), kStrip};
    Packed b = {{&panel, 1}, Words(strip.keys), Numbers(weights).floats(), pairs()};
    Matrix<const float> a = {head.rows + strip.first_key * width_, adjacent_.data(),
                             head_rows_.data()};
    if (pairs()) {
      b.data = space.pairs;
      PairRows(Numbers(weights, true).halves(), kStrip, strip.keys, panel.width, b.data, kStrip,
               b.depth);
      a = {head.turned + strip.first_key / 2, turned_rows_.data(), adjacent_.data()};
    }
    Times(a, width_, b, space.turned, strip_rows_, false);
  }

  // sums [keys, D] += weights [keys, count] times the strip's rows.
  void Scatter(const float* weights, const Operand& rows, const Strip& strip,
               const Workspace& space, float* sums) const {
    const Packed packed{panels_, Words(strip.count), space.rows, pairs()};
    rows.PackAcross(All(strip.count), 0, packed, nullptr);
    Times({weights, (pairs() ? half_rows_ : strip_rows_).data(), adjacent_.data()}, strip.keys,
          packed, sums + strip.first_key * sum_rows_[1], sum_rows_, true);
  }

  // It uses `ds` as its spare.
  void DrawStrip(const Arguments& arguments, const Strip& strip, const Workspace& space) const {
    if (!at_.counter) return;
    Draw draw;
    draw.stream = at_.settings.stream;
    draw.sample_offset = static_cast<uint32_t>(strip.sequence);
    draw.element_offset =
        static_cast<uint32_t>((strip.head * at_.q.steps + strip.first) * keys_ + strip.first_key);
    DrawUniform(draw, draw_walks_, Input<uint32_t>(arguments, *at_.counter), 0, strip.keys * kStrip,
                space.ds, space.draws);
  }

  // x times keep.
  static HWY_INLINE Vec Dropped(Vec x, const float* draws, float dropout) {
    if (dropout == 0) return x;
    return hn::IfThenZeroElse(hn::Lt(Load(draws), Splat(dropout)),
                              hn::Mul(x, Splat(1 / (1 - dropout))));
  }

  // Calls `use(offset, e^(score - shift))` for each key, on the queries from `lane` on.
  template <typename Use>
  static HWY_INLINE void ForPowers(const Strip& strip, int64_t lane, const float* scores, Vec shift,
                                   const Use& use) {
    constexpr auto kKeys = static_cast<int64_t>(kAbreast);
    const auto exponent = [=](int64_t at) HWY_ATTR { return hn::Sub(Load(scores + at), shift); };
    const int64_t end = strip.keys * kStrip;
    int64_t at = lane;
    for (; at + (kKeys - 1) * kStrip < end; at += kKeys * kStrip) {
      const Vecs<> powers =
          Exp(Each([&](int64_t i) HWY_ATTR { return exponent(at + i * kStrip); }));
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kKeys; ++i) use(at + i * kStrip, powers[i]);
    }
    for (; at < end; at += kStrip) use(at, Exp(exponent(at)));
  }

  // Scales the scores of the queries from `lane` on, hides those that they must not see, and
  // returns the greatest. That is finite even for a query that sees nothing.
  Vec ScaleAndMask(const Strip& strip, int64_t lane, float* scores) const {
    const Vec scale = Splat(at_.settings.scale);
    const Vec hidden = Splat(-kInfinity);
    const Vec begins = Load(strip.begins.data() + lane);
    const Vec ends = Load(strip.ends.data() + lane);
    // These keys lie in the ranges of all the queries.
    const auto common_begin = static_cast<int64_t>(strip.begins[strip.count - 1]);
    const auto common_end = static_cast<int64_t>(strip.ends[lane]);
    const int32_t* mask = strip.mask;
    Vec top = Splat(std::numeric_limits<float>::lowest());
    for (int64_t key = 0, keys = strip.keys; key < keys; ++key, scores += kStrip) {
      Vec score = hn::Mul(Load(scores + lane), scale);
      if (mask != nullptr && mask[key] == 0) {
        score = hidden;
      } else if (key < common_begin || key >= common_end) {
        const Vec place = Splat(static_cast<float>(key));
        score = hn::IfThenElse(hn::And(hn::Ge(place, begins), hn::Lt(place, ends)), score, hidden);
      }
      Store(score, scores + lane);
      top = hn::Max(top, score);
    }
    return top;
  }

  void ForwardStrip(const Arguments& arguments, const Strip& strip, Workspace space) const {
    Score(space.k, RowsOf(arguments, at_.q.input, at_.q, strip), strip, space, space.p);
    DrawStrip(arguments, strip, space);
    const float dropout = at_.settings.dropout;
    std::array<float, kStrip> shares = {};
    for (int64_t lane = 0; lane < strip.count; lane += kLanes) {
      const Vec top = ScaleAndMask(strip, lane, space.p);
      Vec total = Splat(0);
      ForPowers(strip, lane, space.p, top,
                [&total, dropout, draws = space.draws, weights = space.p](int64_t i, Vec power)
                    HWY_ATTR {
                      total = hn::Add(total, power);
                      Store(Dropped(power, draws + i, dropout), weights + i);
                    });
      const auto sees_nothing = hn::Eq(total, Splat(0));
      Store(hn::IfThenZeroElse(sees_nothing, hn::Add(top, Log(total))),
            Output(arguments, 1) + LogSumOffset(strip) + lane, strip.count - lane);
      Store(hn::IfThenZeroElse(sees_nothing, Quotient(Splat(1), total)), shares.data() + lane);
    }
    Mix(space.v, Round(space.p, strip, space), strip, space);
    for (int64_t i = 0; i < width_ * kStrip; i += kLanes) {
      Store(hn::Mul(Load(space.turned + i), Load(shares.data() + i % kStrip)), space.turned + i);
    }
    TransposeBlock(space.turned, kStrip, width_, strip.count,
                   types_.Output(arguments, 0) + Offset(at_.y, strip), at_.y.step_stride);
  }

  void BackwardStrip(const Arguments& arguments, const Strip& strip, Workspace space) const {
    const Operand q = RowsOf(arguments, at_.q.input, at_.q, strip);
    const Operand dy = RowsOf(arguments, 0, at_.y, strip);
    const Operand y = RowsOf(arguments, 1, at_.y, strip);
    DrawStrip(arguments, strip, space);
    Score(space.k, q, strip, space, space.p);
    Score(space.v, dy, strip, space, space.ds);
    std::array<float, kStrip> deltas = {};
    for (int64_t i = 0; i < strip.count; ++i) {
      deltas[i] = SumOverRow(width_, [&](int64_t j, int64_t n) HWY_ATTR {
        return hn::Mul(Load(dy.data + (i * y.pitch + j), n), Load(y.data + (i * y.pitch + j), n));
      });
    }
    const float dropout = at_.settings.dropout;
    const Vec scale = Splat(at_.settings.scale);
    for (int64_t lane = 0; lane < strip.count; lane += kLanes) {
      const Vec delta = Load(deltas.data() + lane);
      const Vec log_sum =
          Load(Input(arguments, 2) + LogSumOffset(strip) + lane, strip.count - lane);
      ScaleAndMask(strip, lane, space.p);
      ForPowers(strip, lane, space.p, log_sum, [=](int64_t i, Vec p) HWY_ATTR {
        const Vec dp = Dropped(Load(space.ds + i), space.draws + i, dropout);
        Store(hn::Mul(hn::Mul(p, scale), hn::Sub(dp, delta)), space.ds + i);
        Store(Dropped(p, space.draws + i, dropout), space.p + i);
      });
    }
    Scatter(Round(space.p, strip, space), dy, strip, space, space.dv);
    const float* ds = Round(space.ds, strip, space);
    Scatter(ds, q, strip, space, space.dk);
    Mix(space.k, ds, strip, space);
    TransposeBlock(space.turned, kStrip, width_, strip.count,
                   types_.Output(arguments, at_.q.gradient) + Offset(at_.q, strip),
                   at_.q.step_stride);
  }

  AttentionLayout at_;
  Types types_;
  Multiplier multiplier_;
  bool backward_;
  int64_t keys_;   // Tk
  int64_t width_;  // D
  int parts_;
  Deck deck_;
  std::vector<Panel> panels_;
  Offsets adjacent_;
  Offsets head_rows_;
  Offsets turned_rows_;
  Offsets sum_rows_;
  Offsets strip_rows_;
  Offsets half_rows_;
  DrawWalks draw_walks_;
};

}  // namespace

Routine PlanAttention(const Signature& signature, Team team) {
  const TiledAttention tiled(signature, team);
  return {tiled, tiled.scratch_floats(), tiled.name()};
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(PlanAttention);

Routine Plan(const op::Attention& /*attention*/, const Signature& signature, Team team) {
  return HWY_DYNAMIC_DISPATCH(PlanAttention)(signature, team);
}

Routine Plan(const op::AttentionGrad& /*grad*/, const Signature& signature, Team team) {
  return HWY_DYNAMIC_DISPATCH(PlanAttention)(signature, team);
}

}  // namespace lionet::cpu
#endif
