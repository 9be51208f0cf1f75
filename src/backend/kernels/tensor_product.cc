#include "backend/kernels/tensor_product.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "backend/kernels/convolution.h"
#include "backend/kernels/epilogue.h"
#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/text.h"

namespace lionet::kernels {
namespace {

constexpr int64_t kTileRows = 128;
constexpr int64_t kBoxWidth = 64;  // 128 bytes.
constexpr int64_t kMultipliers = 256;
constexpr int64_t kSharedBytes = 226 << 10;
constexpr int64_t kMostStages = 8;

struct Variant {
  int64_t widest;  // Of a tile.
  int mappers;
  int width;
  bool gathers;
};

// The first op as a convolution from x to y, or as the gradient of its input. A matrix is a line of
// pixels.
struct Problem {
  bool forward = true;
  Window window = {{1}, {1}, {0}, {0}, {1}};
  Shape from;
  Shape to;

  int64_t m() const { return ElementCount(to) / n(); }
  int64_t n() const { return to.back(); }
  int64_t k() const { return ElementCount(window.size) * from.back(); }
};

std::optional<Problem> ProblemOf(const Signature& first) {
  const Shape& from = first.inputs[0].shape;
  const Shape& to = first.outputs[0].shape;
  if (const op::Conv* conv = ConvolutionOf(first.op)) {
    if (conv->groups > 1) return std::nullopt;
    return Problem{std::holds_alternative<op::Conv>(first.op), conv->window, from, to};
  }
  const auto* product = std::get_if<op::MatMul>(&first.op);
  const bool has_addend = first.inputs.size() == 3 && first.inputs[2].shape.size() > 1;
  if (product == nullptr || product->transpose_a || to.size() != 2 || has_addend)
    return std::nullopt;
  return Problem{
      .forward = product->transpose_b, .from = {1, from[0], from[1]}, .to = {1, to[0], to[1]}};
}

// The text of one wgmma, on a thread's `count` sums. The descriptors and the flag come last.
void DefineInstruction(int64_t count, Source& source) {
  std::vector<std::string> numbers;
  std::vector<std::string> operands;
  for (int64_t i = 0; i < count; ++i) {
    numbers.push_back(fmt::format("%{}", i));
    operands.push_back(fmt::format(R"("+f"(d[{}]))", i));
  }
  source.DefineText("SHAPE", fmt::format(R"("m64n{}k16")", 2 * count))
      .DefineText("ARGUMENTS",
                  fmt::format(R"("{{{}}}, %{}, %{}")", Join(numbers), count, count + 1))
      .DefineText("FLAG", fmt::format(R"("%{}")", count + 2))
      .DefineText("ACCUMULATORS", Join(operands));
}

// How many groups share the tiles of each of `blocks` blocks of columns. A unit holds one group at
// a time, and starting one takes about as long as a tile.
int64_t Slots(int64_t tiles, int64_t blocks, int64_t units) {
  const auto time = [&](int64_t slots) {
    return CeilDiv(slots * blocks, units) * (CeilDiv(tiles, slots) + 1);
  };
  int64_t best = 1;
  for (int64_t slots = 2; slots <= std::min(tiles, units); ++slots) {
    if (time(slots) < time(best)) best = slots;
  }
  return best;
}

// As many rows at a time as a mapper has registers for, if each takes so many `numbers` of inputs.
// The fewer the mappers, the more registers each has.
void DefineBatch(int numbers, const Variant& variant, Source& source) {
  const bool are_few = variant.mappers < kMultipliers;
  const bool ahead = numbers <= (are_few ? 24 : 8);
  const int room = ahead && !are_few ? 16 : 48;
  const int most = are_few || (variant.width == 4 && numbers > 0) ? 4 : 2;
  const int batch = std::clamp(room / std::max(numbers, 1), 1, most);
  source.Define("AHEAD", ahead ? 1 : 0).Define("BATCH", batch);
}

Plan PlanVariant(const Chain& chain, const Problem& problem, const Epilogue& epilogue,
                 const Variant& variant, const DeviceLimits& limits) {
  const int64_t m = problem.m();
  const int64_t n = problem.n();
  const int64_t k = problem.k();
  // Blocks of equal width, which begin on whole sectors of memory.
  const int64_t span = std::min(n, RoundUp<int64_t>(CeilDiv(n, CeilDiv(n, variant.widest)), 16));
  const int64_t blocks = CeilDiv(n, span);
  const int64_t tile_n = RoundUp(span, kBoxWidth);
  const int64_t slots = Slots(CeilDiv(m, kTileRows), blocks, limits.compute_units);
  const int64_t stage_bytes = 2 * kBoxWidth * (kTileRows + tile_n);
  const int64_t buffer_bytes = 2 * kTileRows * (tile_n + 8);
  const int64_t buffers = 4 * stage_bytes + 2 * buffer_bytes < kSharedBytes ? 2 : 1;
  constexpr int64_t kSlack = 1024;  // The stages are aligned to as much.
  const int64_t stages =
      std::min(kMostStages, (kSharedBytes - kSlack - buffers * buffer_bytes) / stage_bytes);

  const Signature whole = chain.Whole();
  Planner planner(whole, limits);
  Source source = WindowSource("tensor_product", {"random", "map", "epilogue", "tensor_product"},
                               problem.window, problem.forward ? problem.from : problem.to,
                               problem.forward ? problem.to : problem.from);
  source.Dynamic(kSlack + stages * stage_bytes + buffers * buffer_bytes);
  if (variant.gathers) source.Input("images", 0).Input("filters", 1);
  source.Define("M", m)
      .Define("K", k)
      .Define("B_ALONG_K", problem.forward ? 1 : 0)
      .Define("GATHERS", variant.gathers ? 1 : 0)
      .Define("SPAN", span)
      .Define("TILE_N", tile_n)
      .Define("SLOTS", slots)
      .Define("STAGES", stages)
      .Define("BUFFERS", buffers);
  DefineInstruction(tile_n / 2, source);
  if (chain.first.inputs.size() == 3) source.Define("BIASES").Input("bias", 2);
  const MapLoads loads = epilogue.Define(variant.width, {{0, "held[lane]"}}, {}, source);
  DefineBatch(loads.runs * variant.width, variant, source);
  planner.set_implementation(fmt::format("{} product {}x{} width {}",
                                         variant.gathers ? "gathered" : "tensor", kTileRows, span,
                                         variant.width));
  epilogue.Launch(source, slots * blocks, kMultipliers + variant.mappers, slots, planner);

  Plan plan = planner.plan();
  if (variant.gathers) return plan;
  const Operand b = {Operand::Role::kInput, 1};
  plan.launches[0].boxed = {{{Operand::Role::kInput, 0}, m, k, kTileRows},
                            problem.forward ? Boxed{b, n, k, tile_n} : Boxed{b, k, n, kBoxWidth}};
  return plan;
}

}  // namespace

std::vector<Plan> PlanTensorProducts(const Chain& chain, const DeviceLimits& limits) {
  const std::optional<Problem> problem = ProblemOf(chain.first);
  if (!problem || limits.capability != 90 || !IsNarrow(chain.first.outputs[0].dtype) ||
      chain.Whole().alignment < 16) {
    return {};
  }
  const int64_t m = problem->m();
  const int64_t n = problem->n();
  std::optional<Epilogue> epilogue = Epilogue::Of(chain, m, n);
  if (!epilogue || n % 8 != 0 || problem->from.back() % 8 != 0 || m >= (int64_t{1} << 30))
    return {};
  epilogue->StoreResult();

  // A library's convolution is the faster once its channels fill its tiles.
  const bool is_matrix = ProductOf(chain.first).has_value();
  if (!is_matrix && std::min(n, problem->from.back()) > kBoxWidth) return {};
  const bool gathers = !is_matrix || problem->k() < kBoxWidth;
  const bool is_small = CeilDiv(m, kTileRows) * CeilDiv<int64_t>(n, 128) < limits.compute_units;
  const int64_t widest = is_small ? 64 : 128;
  std::vector<Variant> variants = {{widest, 256, 8, gathers}, {widest, 384, 4, gathers}};
  if (!is_small && n > 128) variants.push_back({192, 256, problem->k() >= 384 ? 4 : 8, gathers});
  if (!is_small && n >= 256 && problem->k() >= 256) variants.push_back({256, 128, 8, gathers});
  if (is_matrix && problem->k() < 192 && problem->k() % 64 != 0)
    variants.push_back({widest, 256, 8, !gathers});
  std::vector<Plan> plans;
  plans.reserve(variants.size());
  for (const Variant& variant : variants) {
    plans.push_back(PlanVariant(chain, *problem, *epilogue, variant, limits));
  }
  return plans;
}

}  // namespace lionet::kernels
