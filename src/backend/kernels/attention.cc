// The plans of attention.cl and attention_setup.cl.
#include "backend/kernels/attention.h"

#include <fmt/core.h>

#include <algorithm>

#include "backend/kernels/ops.h"
#include "base/arithmetic.h"
#include "base/dtype.h"
#include "graph/attention.h"

namespace lionet::kernels {
namespace {

using Part = AttentionLayout::Part;

// Adds the numbers of steps, and the lengths and the dropout with their inputs.
Source& DefineSettings(Source& source, const AttentionLayout& at) {
  source.Define("QUERY_STEPS", at.q.steps).Define("KEY_STEPS", at.k.steps);
  if (at.lengths) source.Define("HAS_LENGTHS").Input("lengths", *at.lengths);
  if (at.counter) {
    source.DefineFloat("DROPOUT", at.settings.dropout)
        .DefineText("STREAM_LOW", fmt::format("{}u", static_cast<uint32_t>(at.settings.stream)))
        .DefineText("STREAM_HIGH", fmt::format("{}u", at.settings.stream >> 32))
        .Input("counter", *at.counter);
  }
  return source;
}

// The largest that the device has threads and local memory for, and that the shape can fill. A CPU
// gains nothing from threads that share a tile, and PoCL takes seconds to compile their barriers.
int ChooseTile(const AttentionLayout& at, const Planner& planner) {
  int tile = planner.limits().is_gpu ? 64 : 4;
  while (tile > 4 && (tile * tile / 16 > planner.GroupSize() ||
                      2 * sizeof(float) * tile * (tile + 4) > planner.limits().local_memory ||
                      tile / 2 >= std::max({at.q.steps, at.k.steps, at.depth}))) {
    tile /= 2;
  }
  return tile;
}

// Returns where in the scratch it leaves the begin and the end of each key's segment.
int64_t FindRuns(const AttentionLayout& at, Planner& planner) {
  const int64_t keys = at.sequences * at.k.steps;
  const int64_t runs = planner.ReserveScratch(2 * keys);
  planner.AddElementwise(Source("attention_runs", {"attention_setup"})
                             .Define("KEY_STEPS", at.k.steps)
                             .Input("segments", at.segments.value())
                             .Scratch("runs", runs),
                         keys, 1);
  return runs;
}

// What all the tiled kernels of an op share.
class TilePlanner {
 public:
  explicit TilePlanner(Planner& planner)
      : planner_(planner),
        at_(planner.signature().op, planner.signature().inputs),
        tile_(ChooseTile(at_, planner)) {
    if (at_.segments) runs_ = FindRuns(at_, planner);
  }

  const AttentionLayout& at() const { return at_; }

  Source Begin(std::string_view entry) const {
    return {entry,
            {"random", "attention_tiles", OnTensorCores() ? "tensor_tiles" : "tile_products",
             "attention"}};
  }

  // A group takes a tile of the steps of one head of `own`.
  void Add(Source source, const Part& own) {
    // More rows take fewer loads from local memory, but a deep head's sums leave no registers.
    const bool is_one_chunk = tile_ == 64 && at_.depth <= tile_;
    const int rows = OnTensorCores() ? 2 : is_one_chunk ? 8 : 4;
    const int side = OnTensorCores() ? 4 : tile_ / 4;
    if (OnTensorCores() && is_one_chunk) source.Define("RESIDENT", 3);
    DefineSettings(source, at_)
        .DefineText("ELEMENT", TypeName(planner_.signature().inputs[0].dtype))
        .Define("BATCH", at_.sequences)
        .Define("HEADS", at_.q.heads)
        .Define("KEY_HEADS", at_.k.heads)
        .Define("DEPTH", at_.depth)
        .Define("WIDTH", planner_.Width(at_.depth))
        .Define("TILE", tile_)
        .Define("ROWS", rows)
        .Define("SIDE", side)
        .Define("CAUSAL", at_.settings.causal ? 1 : 0)
        .Define("WINDOW", at_.settings.window)
        .DefineFloat("SCALE", at_.settings.scale)
        .Input("queries", at_.q.input, at_.q.start)
        .Input("keys", at_.k.input, at_.k.start)
        .Input("values", at_.v.input, at_.v.start);
    for (const auto& [name, part] :
         {std::pair("Q", at_.q), {"K", at_.k}, {"V", at_.v}, {"Y", at_.y}}) {
      source.Define(fmt::format("{}_SEQUENCE", name), part.sequence_stride)
          .Define(fmt::format("{}_STEP", name), part.step_stride)
          .Define(fmt::format("{}_HEAD", name), part.head_stride);
    }
    if (at_.segments) source.Define("HAS_SEGMENTS").Scratch("runs", runs_);
    if (at_.offset) source.Define("HAS_OFFSET").Input("first_place", *at_.offset);
    if (at_.mask) source.Define("HAS_MASK").Input("mask", *at_.mask);
    planner_.set_implementation(
        fmt::format("{0} attention {1}x{1}", OnTensorCores() ? "tensor" : "tiled", tile_));
    planner_.AddGroups(source, CeilDiv(own.steps, tile_) * at_.sequences * own.heads,
                       tile_ / rows * side);
  }

 private:
  // The sums of a deeper head would not fit a thread's registers.
  bool OnTensorCores() const {
    const DeviceLimits& limits = planner_.limits();
    return limits.capability >= 80 && tile_ == 64 && at_.depth <= 128 &&
           (limits.tf32 || IsNarrow(planner_.signature().inputs[0].dtype));
  }

  Planner& planner_;
  AttentionLayout at_;
  int tile_;
  int64_t runs_ = 0;  // Where attention_runs leaves them in the scratch.
};

}  // namespace

void PlanOp(const op::Attention& /*attention*/, Planner& planner) {
  TilePlanner tiles(planner);
  tiles.Add(tiles.Begin("attention").Output("y", 0).Output("log_sum", 1), tiles.at().q);
}

void PlanOp(const op::AttentionGrad& /*grad*/, Planner& planner) {
  TilePlanner tiles(planner);
  const AttentionLayout& at = tiles.at();
  const int64_t deltas = planner.ReserveScratch(ElementCount(planner.input(2)));
  const auto source = [&](std::string_view entry) {
    return tiles.Begin(entry).Input("dy", 0).Input("log_sum", 2).Scratch("deltas", deltas);
  };
  tiles.Add(source("attention_grad_queries")
                .Input("y", 1)
                .Output("query_gradients", at.q.gradient, at.q.start),
            at.q);
  tiles.Add(source("attention_grad_keys")
                .Output("key_gradients", at.k.gradient, at.k.start)
                .Output("value_gradients", at.v.gradient, at.v.start),
            at.k);
}

AttentionSetup PlanAttentionSetup(const Signature& signature, const DeviceLimits& limits) {
  const AttentionLayout at(signature.op, signature.inputs);
  Planner planner(signature, limits);
  Source source("attention_setup", {"attention_setup"});
  const auto reserve = [&](std::string_view name, int64_t words) {
    const int64_t start = planner.ReserveScratch(words);
    source.Scratch(name, start);
    return start * sizeof(float);
  };
  AttentionSetup setup;
  if (at.segments) {
    const int64_t runs = FindRuns(at, planner);
    const int64_t pitch = BiasPitch(at.k.steps);
    const int64_t words = at.sequences * at.q.steps * pitch / 2;
    const int64_t bias = planner.ReserveScratch(words);
    planner.AddElementwise(Source("attention_bias", {"attention_setup"})
                               .Define("PAIRS", pitch / 2)
                               .Scratch("runs", runs)
                               .Scratch("bias", bias),
                           words, planner.Width(pitch / 2));
    setup.bias = bias * sizeof(float);
  }
  setup.query_lengths = reserve("query_lengths", at.sequences);
  setup.key_lengths = reserve("key_lengths", at.sequences);
  setup.seed = reserve("seed", 2);
  setup.offset = reserve("offset", 2);
  if (at.lengths || at.counter) planner.AddElementwise(DefineSettings(source, at), at.sequences, 1);
  setup.plan = planner.plan();
  return setup;
}

}  // namespace lionet::kernels
