// The plans of attention.cl and attention_setup.cl.
#include "backend/kernels/attention.h"

#include <fmt/core.h>

#include <algorithm>

#include "backend/kernels/ops.h"
#include "base/arithmetic.h"

namespace lionet::kernels {
namespace {

// Adds the mask and the dropout, with their inputs.
Source& DefineSettings(Source& source, const Planner& planner) {
  const op::Attention& attention = *AttentionOf(planner.signature().op);
  int input = QkvIndex(planner.signature().op);
  source.Define("STEPS", planner.input(input)[0]).Define("MASKED", attention.masked ? 1 : 0);
  if (attention.masked) source.Input("lengths", ++input);
  if (attention.dropout > 0) {
    source.DefineFloat("DROPOUT", attention.dropout)
        .DefineText("STREAM_LOW", fmt::format("{}u", static_cast<uint32_t>(attention.stream)))
        .DefineText("STREAM_HIGH", fmt::format("{}u", attention.stream >> 32))
        .Input("counter", ++input);
  }
  return source;
}

// The largest that the device has threads and local memory for, and that the shape can fill. A CPU
// gains nothing from threads that share a tile, and PoCL takes seconds to compile their barriers.
int ChooseTile(const Shape& qkv, const Planner& planner) {
  int tile = planner.limits().is_gpu ? 64 : 4;
  while (tile > 4 && (tile * tile / 16 > planner.GroupSize() ||
                      2 * sizeof(float) * tile * (tile + 4) > planner.limits().local_memory ||
                      tile / 2 >= std::max(qkv[0], qkv[4]))) {
    tile /= 2;
  }
  return tile;
}

void AddTiles(Source source, Planner& planner) {
  const Signature& signature = planner.signature();
  const op::Attention& attention = *AttentionOf(signature.op);
  const int input = QkvIndex(signature.op);
  const Shape& qkv = planner.input(input);
  const int tile = ChooseTile(qkv, planner);
  DefineSettings(source, planner)
      .DefineText("ELEMENT", TypeName(signature.inputs[input].dtype))
      .Define("BATCH", qkv[1])
      .Define("HEADS", qkv[3])
      .Define("DEPTH", qkv[4])
      .Define("WIDTH", planner.Width(qkv[4]))
      .Define("TILE", tile)
      .Define("CAUSAL", attention.causal ? 1 : 0)
      .DefineFloat("SCALE", attention.scale)
      .Input("qkv", input);
  planner.set_implementation(fmt::format("tiled attention {0}x{0}", tile));
  planner.AddGroups(source, CeilDiv(qkv[0], tile) * qkv[1] * qkv[3], tile * tile / 16);
}

}  // namespace

void PlanOp(const op::Attention& /*attention*/, Planner& planner) {
  AddTiles(Source("attention", {"random", "attention"}).Output("y", 0).Output("log_sum", 1),
           planner);
}

void PlanOp(const op::AttentionGrad& /*grad*/, Planner& planner) {
  const int64_t deltas = planner.ReserveScratch(ElementCount(planner.input(2)));
  const auto source = [&](std::string_view entry) {
    return Source(entry, {"random", "attention"})
        .Input("dy", 0)
        .Input("log_sum", 2)
        .Scratch("deltas", deltas)
        .Output("dqkv", 0);
  };
  AddTiles(source("attention_grad_queries").Input("y", 1), planner);
  AddTiles(source("attention_grad_keys"), planner);
}

AttentionSetup PlanAttentionSetup(const Signature& signature, const DeviceLimits& limits) {
  const op::Attention& attention = *AttentionOf(signature.op);
  if (!attention.masked && attention.dropout == 0) return {};
  Planner planner(signature, limits);
  const int64_t sequences = planner.input(QkvIndex(signature.op))[1];
  Source source("attention_setup", {"attention_setup"});
  const auto reserve = [&](std::string_view name, int64_t words) {
    const int64_t start = planner.ReserveScratch(words);
    source.Scratch(name, start);
    return start * sizeof(float);
  };
  AttentionSetup setup;
  setup.query_lengths = reserve("query_lengths", sequences);
  setup.key_lengths = reserve("key_lengths", sequences);
  setup.seed = reserve("seed", 2);
  setup.offset = reserve("offset", 2);
  planner.AddElementwise(DefineSettings(source, planner), sequences, 1);
  setup.plan = planner.plan();
  return setup;
}

}  // namespace lionet::kernels
