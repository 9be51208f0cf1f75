// Attention and its gradient. A thread takes one head of one sequence at a time, and within that a
// strip of queries, so it only ever holds the scores [keys, strip].
//
// The queries lie across the lanes. So a softmax runs down columns, with no sum across lanes, and
// each strip of scores is already a packed panel for the next product.
#include "backend/cpu/targets.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/map_loops.h"
#include "backend/cpu/packed.h"
#include "backend/cpu/routine.h"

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
  int64_t keys = 0;  // How many any of them sees.
};

// A thread's part of the scratch.
struct Workspace {
  float *k, *v, *dk, *dv;        // [T, D]: dense, as rows a power of two apart evict each other.
  float *p, *ds, *draws;         // [T, kStrip]
  float *turned, *other, *rows;  // [D, kStrip] twice, and [kStrip, D] in panels.
};

class TiledAttention {
 public:
  // `qkv` is the position of that input.
  TiledAttention(const op::Attention& attention, const Signature& signature, size_t qkv, Team team)
      : attention_(attention),
        team_(team),
        qkv_(qkv),
        steps_(signature.inputs[qkv].shape[0]),
        sequences_(signature.inputs[qkv].shape[1]),
        heads_(signature.inputs[qkv].shape[3]),
        width_(signature.inputs[qkv].shape[4]),
        pitch_(sequences_ * heads_ * width_),
        panels_(CutPanels(width_, width_)),
        adjacent_(Enumerate({{std::max({steps_, width_, kStrip}), 1}})),
        head_rows_(Enumerate({{steps_, width_}})),
        strip_rows_(Enumerate({{std::max(steps_, width_), kStrip}})),
        draw_walks_{{{steps_, 1}, {kStrip, steps_}}, {{steps_ * kStrip, 0}}} {}

  int64_t scratch_floats() const { return team_.Shares(items(), cost()) * share_floats(); }

  void Forward(const Arguments& arguments) const {
    ForHeads(arguments, [&](Strip strip, const Workspace& space) {
      ForStrips(arguments, strip, [&] { ForwardStrip(arguments, strip, space); });
    });
  }

  void Backward(const Arguments& arguments) const {
    ForHeads(arguments, [&](Strip strip, const Workspace& space) {
      std::fill_n(space.dk, steps_ * width_, 0.0F);
      std::fill_n(space.dv, steps_ * width_, 0.0F);
      float* const dq = Output(arguments, 0) + QueryOffset(strip);
      ForStrips(arguments, strip, [&] { BackwardStrip(arguments, strip, space); });
      CopyBlock(space.dk, width_, steps_, width_, dq + heads_ * width_, 3 * pitch_);
      CopyBlock(space.dv, width_, steps_, width_, dq + 2 * heads_ * width_, 3 * pitch_);
    });
  }

 private:
  int64_t items() const { return sequences_ * heads_; }
  int64_t cost() const { return steps_ * steps_ * (4 + width_ / kProductsAFloat); }
  int64_t head_floats() const { return RoundUp(steps_ * width_, kLine); }
  int64_t strip_floats() const { return RoundUp(steps_ * kStrip, kLine) + kLine; }
  int64_t turned_floats() const { return RoundUp(width_, kLine) * kStrip; }
  int64_t share_floats() const {
    return Apart(4 * head_floats() + 3 * strip_floats() + 3 * turned_floats());
  }

  // Where the strip begins in qkv, in y and in log_sum.
  int64_t QueryOffset(const Strip& strip) const {
    return strip.first * 3 * pitch_ + (strip.sequence * 3 * heads_ + strip.head) * width_;
  }
  int64_t ResultOffset(const Strip& strip) const {
    return strip.first * pitch_ + (strip.sequence * heads_ + strip.head) * width_;
  }
  int64_t LogSumOffset(const Strip& strip) const {
    return (strip.sequence * heads_ + strip.head) * steps_ + strip.first;
  }

  template <typename Body>
  void ForHeads(const Arguments& arguments, const Body& body) const {
    team_.For(items(), cost(), [&](Share share) {
      float* next = Data(arguments.scratch) + share.index * share_floats();
      const auto take = [&](int64_t floats) { return std::exchange(next, next + floats); };
      const Workspace space{take(head_floats()),  take(head_floats()),   take(head_floats()),
                            take(head_floats()),  take(strip_floats()),  take(strip_floats()),
                            take(strip_floats()), take(turned_floats()), take(turned_floats()),
                            take(turned_floats())};
      for (int64_t item = share.begin; item < share.end; ++item) {
        const Strip strip{item / heads_, item % heads_};
        const float* q = Input(arguments, qkv_) + QueryOffset(strip);
        CopyBlock(q + heads_ * width_, 3 * pitch_, steps_, width_, space.k, width_);
        CopyBlock(q + 2 * heads_ * width_, 3 * pitch_, steps_, width_, space.v, width_);
        body(strip, space);
      }
    });
  }

  template <typename Body>
  void ForStrips(const Arguments& arguments, Strip& strip, const Body& body) const {
    int64_t length = steps_;
    if (attention_.masked) {
      length = std::clamp<int64_t>(Input<int32_t>(arguments, qkv_ + 1)[strip.sequence], 1, steps_);
    }
    for (; strip.first < steps_; strip.first += kStrip) {
      strip.count = std::min(kStrip, steps_ - strip.first);
      strip.keys = attention_.causal ? std::min(length, strip.first + strip.count) : length;
      body();
    }
  }

  // The strip's rows of a tensor, as [D, kStrip], with 0 in the lanes past its end.
  void Turn(const float* from, int64_t pitch, const Strip& strip, float* turned) const {
    if (strip.count < kStrip) std::fill_n(turned, width_ * kStrip, 0.0F);
    TransposeBlock(from, pitch, strip.count, width_, turned, kStrip);
  }

  // scores [keys, kStrip] = head [keys, D] turned [D, kStrip].
  void Score(const float* head, const float* turned, const Strip& strip, float* scores) const {
    MultiplyPanel({.a = {head, head_rows_.data(), adjacent_.data()},
                   .b = turned,
                   .b_pitch = kStrip,
                   .c = {scores, strip_rows_.data(), adjacent_.data()},
                   .rows = strip.keys,
                   .depth = width_,
                   .width = kStrip});
  }

  // turned [D, kStrip] = head [keys, D]^T weights [keys, kStrip].
  void Mix(const float* head, const float* weights, const Strip& strip, float* turned) const {
    MultiplyPanel({.a = {head, adjacent_.data(), head_rows_.data()},
                   .b = weights,
                   .b_pitch = kStrip,
                   .c = {turned, strip_rows_.data(), adjacent_.data()},
                   .rows = width_,
                   .depth = strip.keys,
                   .width = kStrip});
  }

  // head [keys, D] += weights [keys, count] times the strip's rows of a tensor.
  void Scatter(const float* weights, const float* from, int64_t pitch, const Strip& strip,
               float* rows, float* head) const {
    const Packed packed{panels_, strip.count, rows};
    packed.Pack(from, pitch, false);
    Multiply({weights, strip_rows_.data(), adjacent_.data()}, strip.keys, packed,
             {head, head_rows_.data(), adjacent_.data()}, true);
  }

  // It uses `ds` as its spare.
  void DrawStrip(const Arguments& arguments, const Strip& strip, const Workspace& space) const {
    if (attention_.dropout == 0) return;
    Draw draw;
    draw.stream = attention_.stream;
    draw.sample_offset = static_cast<uint32_t>(strip.sequence);
    draw.element_offset = static_cast<uint32_t>((strip.head * steps_ + strip.first) * steps_);
    DrawUniform(draw, draw_walks_, Input<uint32_t>(arguments, arguments.inputs.size() - 1), 0,
                strip.keys * kStrip, space.ds, space.draws);
  }

  // x times keep.
  static HWY_INLINE Vec Dropped(Vec x, const float* draws, float dropout) {
    if (dropout == 0) return x;
    return hn::IfThenZeroElse(hn::Lt(Load(draws), Splat(dropout)),
                              hn::Mul(x, Splat(1 / (1 - dropout))));
  }

  // Scales the scores of the queries from `lane` on, hides those that they must not see, and
  // returns the greatest.
  Vec ScaleAndMask(const Strip& strip, int64_t lane, float* scores) const {
    const Vec scale = Splat(attention_.scale);
    const int64_t query = attention_.causal ? strip.first + lane : strip.keys;
    Vec top = Splat(-kInfinity);
    for (int64_t key = 0, keys = strip.keys; key < keys; ++key, scores += kStrip) {
      Vec score = hn::Mul(Load(scores + lane), scale);
      if (key > query) {
        score = hn::IfThenElse(hn::FirstN(kFloats, std::min(key - query, kLanes)),
                               Splat(-kInfinity), score);
      }
      Store(score, scores + lane);
      top = hn::Max(top, score);
    }
    return top;
  }

  void ForwardStrip(const Arguments& arguments, const Strip& strip, Workspace space) const {
    Turn(Input(arguments, qkv_) + QueryOffset(strip), 3 * pitch_, strip, space.turned);
    Score(space.k, space.turned, strip, space.p);
    DrawStrip(arguments, strip, space);
    const float dropout = attention_.dropout;
    std::array<float, kStrip> shares = {};
    for (int64_t lane = 0; lane < strip.count; lane += kLanes) {
      const Vec top = ScaleAndMask(strip, lane, space.p);
      Vec total = Splat(0);
      for (int64_t i = lane, end = strip.keys * kStrip; i < end; i += kStrip) {
        const Vec power = Exp(hn::Sub(Load(space.p + i), top));
        total = hn::Add(total, power);
        Store(Dropped(power, space.draws + i, dropout), space.p + i);
      }
      Store(hn::Add(top, Log(total)), Output(arguments, 1) + LogSumOffset(strip) + lane,
            strip.count - lane);
      Store(Quotient(Splat(1), total), shares.data() + lane);
    }
    Mix(space.v, space.p, strip, space.turned);
    for (int64_t i = 0; i < width_ * kStrip; i += kLanes) {
      Store(hn::Mul(Load(space.turned + i), Load(shares.data() + i % kStrip)), space.turned + i);
    }
    TransposeBlock(space.turned, kStrip, width_, strip.count,
                   Output(arguments, 0) + ResultOffset(strip), pitch_);
  }

  void BackwardStrip(const Arguments& arguments, const Strip& strip, Workspace space) const {
    const float* q = Input(arguments, qkv_) + QueryOffset(strip);
    const float* dy = Input(arguments, 0) + ResultOffset(strip);
    DrawStrip(arguments, strip, space);
    Turn(q, 3 * pitch_, strip, space.turned);
    Score(space.k, space.turned, strip, space.p);
    Turn(dy, pitch_, strip, space.turned);
    Score(space.v, space.turned, strip, space.ds);
    Turn(Input(arguments, 1) + ResultOffset(strip), pitch_, strip, space.other);
    const float dropout = attention_.dropout;
    const Vec scale = Splat(attention_.scale);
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
    Scatter(space.p, dy, pitch_, strip, space.rows, space.dv);
    Scatter(space.ds, q, 3 * pitch_, strip, space.rows, space.dk);
    Mix(space.k, space.ds, strip, space.turned);
    TransposeBlock(space.turned, kStrip, width_, strip.count,
                   Output(arguments, 0) + QueryOffset(strip), 3 * pitch_);
  }

  op::Attention attention_;
  Team team_;
  size_t qkv_;
  int64_t steps_;
  int64_t sequences_;
  int64_t heads_;
  int64_t width_;  // D
  int64_t pitch_;  // From one step of y to the next; in qkv it is three times this.
  std::vector<Panel> panels_;
  Offsets adjacent_;
  Offsets head_rows_;
  Offsets strip_rows_;
  DrawWalks draw_walks_;
};

}  // namespace

Routine PlanAttention(const op::Attention& attention, const Signature& signature, Team team) {
  const TiledAttention tiled(attention, signature, 0, team);
  return {[tiled](const Arguments& arguments) { tiled.Forward(arguments); },
          tiled.scratch_floats()};
}

Routine PlanAttentionGrad(const op::Attention& attention, const Signature& signature, Team team) {
  const TiledAttention tiled(attention, signature, 3, team);
  return {[tiled](const Arguments& arguments) { tiled.Backward(arguments); },
          tiled.scratch_floats()};
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(PlanAttention);
HWY_EXPORT(PlanAttentionGrad);

Routine Plan(const op::Attention& attention, const Signature& signature, Team team) {
  return HWY_DYNAMIC_DISPATCH(PlanAttention)(attention, signature, team);
}

Routine Plan(const op::AttentionGrad& grad, const Signature& signature, Team team) {
  return HWY_DYNAMIC_DISPATCH(PlanAttentionGrad)(grad.attention, signature, team);
}

}  // namespace lionet::cpu
#endif
