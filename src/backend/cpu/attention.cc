// Attention and its gradient. A thread takes one head of one sequence at a time, and within that a
// strip of queries, so it only ever holds the scores [keys, strip]. For the gradient it takes, in
// order, all the heads that share their keys.
//
// The queries lie across the lanes. So a softmax runs down columns, with no sum across lanes, and
// each strip of scores is already a packed panel for the next product.
#include "backend/cpu/targets.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backend/cpu/map_loops.h"
#include "backend/cpu/packed.h"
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
  int64_t first_key = 0;
  int64_t keys = 0;
  // Each query's range of keys, counted from first_key.
  std::array<float, kStrip> begins = {};
  std::array<float, kStrip> ends = {};
  const int32_t* mask = nullptr;  // From first_key on, or null.
};

// A thread's part of the scratch.
struct Workspace {
  float *k, *v, *dk, *dv;        // [Tk, D]: dense, as rows a power of two apart evict each other.
  float *p, *ds, *draws;         // [Tk, kStrip]
  float *turned, *other, *rows;  // [D, kStrip] twice, and [kStrip, D] in panels.
};

class TiledAttention {
 public:
  TiledAttention(const Signature& signature, Team team)
      : at_(signature.op, signature.inputs),
        team_(team),
        backward_(std::holds_alternative<op::AttentionGrad>(signature.op)),
        keys_(at_.k.steps),
        width_(at_.depth),
        panels_(CutPanels(width_, width_)),
        adjacent_(Enumerate({{std::max({keys_, width_, kStrip}), 1}})),
        head_rows_(Enumerate({{keys_, width_}})),
        strip_rows_(Enumerate({{std::max(keys_, width_), kStrip}})),
        draw_walks_{{{keys_, 1}, {kStrip, keys_}}, {{keys_ * kStrip, 0}}} {}

  int64_t scratch_floats() const { return team_.Shares(items(), cost()) * share_floats(); }

  void Run(const Arguments& arguments) const {
    team_.For(items(), cost(), [&](Share share) {
      float* next = Data(arguments.scratch) + share.index * share_floats();
      const auto take = [&](int64_t floats) { return std::exchange(next, next + floats); };
      const Workspace space{take(head_floats()),  take(head_floats()),   take(head_floats()),
                            take(head_floats()),  take(strip_floats()),  take(strip_floats()),
                            take(strip_floats()), take(turned_floats()), take(turned_floats()),
                            take(turned_floats())};
      for (int64_t item = share.begin; item < share.end; ++item) RunItem(arguments, item, space);
    });
  }

 private:
  using Part = AttentionLayout::Part;

  int64_t heads_an_item() const { return backward_ ? at_.group() : 1; }
  int64_t items() const { return at_.sequences * at_.q.heads / heads_an_item(); }
  int64_t cost() const {
    return heads_an_item() * std::max(at_.q.steps, kLanes) * keys_ * (4 + width_ / kProductsAFloat);
  }
  int64_t head_floats() const { return RoundUp(keys_ * width_, kLine); }
  int64_t strip_floats() const { return RoundUp(keys_ * kStrip, kLine) + kLine; }
  int64_t turned_floats() const { return RoundUp(width_, kLine) * kStrip; }
  int64_t share_floats() const {
    return Apart(4 * head_floats() + 3 * strip_floats() + 3 * turned_floats());
  }

  // Where the strip begins in q or y, and in log_sum.
  static int64_t Offset(const Part& part, const Strip& strip) {
    return part.At(strip.sequence, strip.first, strip.head);
  }
  int64_t LogSumOffset(const Strip& strip) const {
    return (strip.sequence * at_.q.heads + strip.head) * at_.q.steps + strip.first;
  }

  void RunItem(const Arguments& arguments, int64_t item, const Workspace& space) const {
    const int64_t sequence = item * heads_an_item() / at_.q.heads;
    const int64_t first_head = item * heads_an_item() % at_.q.heads;
    const int64_t key_head = first_head / at_.group();
    // A cache is mostly empty, so only the keys that the last query reaches are copied.
    Strip last{.sequence = sequence, .first = at_.q.steps - 1, .count = 1};
    FindKeys(arguments, last);
    for (const auto& [part, to] : {std::pair(at_.k, space.k), {at_.v, space.v}}) {
      CopyBlock(Input(arguments, part.input) + part.At(sequence, 0, key_head), part.step_stride,
                last.first_key + last.keys, width_, to, width_);
    }
    if (backward_) {
      std::fill_n(space.dk, keys_ * width_, 0.0F);
      std::fill_n(space.dv, keys_ * width_, 0.0F);
    }
    for (int64_t head = first_head; head < first_head + heads_an_item(); ++head) {
      for (int64_t first = 0; first < at_.q.steps; first += kStrip) {
        Strip strip{sequence, head, first, std::min(kStrip, at_.q.steps - first)};
        FindKeys(arguments, strip);
        backward_ ? BackwardStrip(arguments, strip, space) : ForwardStrip(arguments, strip, space);
      }
    }
    if (!backward_) return;
    for (const auto& [part, from] : {std::pair(at_.k, space.dk), {at_.v, space.dv}}) {
      CopyBlock(from, width_, keys_, width_,
                Output(arguments, part.gradient) + part.At(sequence, 0, key_head),
                part.step_stride);
    }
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
      if (i == 0) strip.first_key = std::min(begin, end - 1);
      strip.keys = end - strip.first_key;
      strip.begins[i] = static_cast<float>(begin - strip.first_key);
      strip.ends[i] = static_cast<float>(strip.keys);
    }
    if (at_.mask) strip.mask = row(at_.mask, keys_) + strip.first_key;
  }

  // The strip's rows of a tensor, as [D, kStrip], with 0 in the lanes past its end.
  void Turn(const float* from, int64_t pitch, const Strip& strip, float* turned) const {
    if (strip.count < kStrip) std::fill_n(turned, width_ * kStrip, 0.0F);
    TransposeBlock(from, pitch, strip.count, width_, turned, kStrip);
  }

  // scores [keys, kStrip] = head [keys, D] turned [D, kStrip].
  void Score(const float* head, const float* turned, const Strip& strip, float* scores) const {
    MultiplyPanel({.a = {head + strip.first_key * width_, head_rows_.data(), adjacent_.data()},
                   .b = turned,
                   .b_pitch = kStrip,
                   .c = {scores, strip_rows_.data(), adjacent_.data()},
                   .rows = strip.keys,
                   .depth = width_,
                   .width = RoundUp(strip.count, kLanes)});
  }

  // turned [D, kStrip] = head [keys, D]^T weights [keys, kStrip].
  void Mix(const float* head, const float* weights, const Strip& strip, float* turned) const {
    MultiplyPanel({.a = {head + strip.first_key * width_, adjacent_.data(), head_rows_.data()},
                   .b = weights,
                   .b_pitch = kStrip,
                   .c = {turned, strip_rows_.data(), adjacent_.data()},
                   .rows = width_,
                   .depth = strip.keys,
                   .width = RoundUp(strip.count, kLanes)});
  }

  // head [keys, D] += weights [keys, count] times the strip's rows of a tensor.
  void Scatter(const float* weights, const float* from, int64_t pitch, const Strip& strip,
               float* rows, float* head) const {
    const Packed packed{panels_, strip.count, rows};
    packed.Pack(from, pitch, false);
    Multiply({weights, strip_rows_.data(), adjacent_.data()}, strip.keys, packed,
             {head + strip.first_key * width_, head_rows_.data(), adjacent_.data()}, true);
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
    Turn(Input(arguments, at_.q.input) + Offset(at_.q, strip), at_.q.step_stride, strip,
         space.turned);
    Score(space.k, space.turned, strip, space.p);
    DrawStrip(arguments, strip, space);
    const float dropout = at_.settings.dropout;
    std::array<float, kStrip> shares = {};
    for (int64_t lane = 0; lane < strip.count; lane += kLanes) {
      const Vec top = ScaleAndMask(strip, lane, space.p);
      Vec total = Splat(0);
      for (int64_t i = lane, end = strip.keys * kStrip; i < end; i += kStrip) {
        const Vec power = Exp(hn::Sub(Load(space.p + i), top));
        total = hn::Add(total, power);
        Store(Dropped(power, space.draws + i, dropout), space.p + i);
      }
      const auto sees_nothing = hn::Eq(total, Splat(0));
      Store(hn::IfThenZeroElse(sees_nothing, hn::Add(top, Log(total))),
            Output(arguments, 1) + LogSumOffset(strip) + lane, strip.count - lane);
      Store(hn::IfThenZeroElse(sees_nothing, Quotient(Splat(1), total)), shares.data() + lane);
    }
    Mix(space.v, space.p, strip, space.turned);
    for (int64_t i = 0; i < width_ * kStrip; i += kLanes) {
      Store(hn::Mul(Load(space.turned + i), Load(shares.data() + i % kStrip)), space.turned + i);
    }
    TransposeBlock(space.turned, kStrip, width_, strip.count,
                   Output(arguments, 0) + Offset(at_.y, strip), at_.y.step_stride);
  }

  void BackwardStrip(const Arguments& arguments, const Strip& strip, Workspace space) const {
    const float* q = Input(arguments, at_.q.input) + Offset(at_.q, strip);
    const float* dy = Input(arguments, 0) + Offset(at_.y, strip);
    DrawStrip(arguments, strip, space);
    Turn(q, at_.q.step_stride, strip, space.turned);
    Score(space.k, space.turned, strip, space.p);
    Turn(dy, at_.y.step_stride, strip, space.turned);
    Score(space.v, space.turned, strip, space.ds);
    Turn(Input(arguments, 1) + Offset(at_.y, strip), at_.y.step_stride, strip, space.other);
    const float dropout = at_.settings.dropout;
    const Vec scale = Splat(at_.settings.scale);
    for (int64_t lane = 0; lane < strip.count; lane += kLanes) {
      Vec delta = Splat(0);
      for (int64_t i = lane; i < width_ * kStrip; i += kStrip) {
        delta = hn::MulAdd(Load(space.turned + i), Load(space.other + i), delta);
      }
      const Vec log_sum =
          Load(Input(arguments, 2) + LogSumOffset(strip) + lane, strip.count - lane);
      ScaleAndMask(strip, lane, space.p);
      for (int64_t i = lane, end = strip.keys * kStrip; i < end; i += kStrip) {
        const Vec p = Exp(hn::Sub(Load(space.p + i), log_sum));
        const Vec dp = Dropped(Load(space.ds + i), space.draws + i, dropout);
        Store(hn::Mul(hn::Mul(p, scale), hn::Sub(dp, delta)), space.ds + i);
        Store(Dropped(p, space.draws + i, dropout), space.p + i);
      }
    }
    Scatter(space.p, dy, at_.y.step_stride, strip, space.rows, space.dv);
    Scatter(space.ds, q, at_.q.step_stride, strip, space.rows, space.dk);
    Mix(space.k, space.ds, strip, space.turned);
    TransposeBlock(space.turned, kStrip, width_, strip.count,
                   Output(arguments, at_.q.gradient) + Offset(at_.q, strip), at_.q.step_stride);
  }

  AttentionLayout at_;
  Team team_;
  bool backward_;
  int64_t keys_;   // Tk
  int64_t width_;  // D
  std::vector<Panel> panels_;
  Offsets adjacent_;
  Offsets head_rows_;
  Offsets strip_rows_;
  DrawWalks draw_walks_;
};

}  // namespace

Routine PlanAttention(const Signature& signature, Team team) {
  const TiledAttention tiled(signature, team);
  return {[tiled](const Arguments& arguments) { tiled.Run(arguments); }, tiled.scratch_floats()};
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
