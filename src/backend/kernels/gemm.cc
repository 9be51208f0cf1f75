#include "backend/kernels/gemm.h"

#include <fmt/core.h>

#include <algorithm>

#include "backend/kernels/ops.h"

namespace lionet::kernels {

Gemm DenseGemm(const op::MatMul& op, int64_t batch, int64_t m, int64_t n, int64_t k,
               const Planner& planner) {
  const Factor a = {!op.transpose_a, planner.Width(op.transpose_a ? m : k)};
  const Factor b = {op.transpose_b, planner.Width(op.transpose_b ? k : n)};
  return {"gemm", Source("gemm", {"matmul", "gemm"}), {batch, m, n, k, a, b}};
}

void AddGemm(Gemm gemm, Planner& planner, std::optional<int64_t> to_scratch) {
  Source& layout = gemm.layout;
  const Product& product = gemm.product;
  const Tiling tiling = ChooseTiling(product, planner.limits());
  const int64_t elements =
      to_scratch ? product.batch * product.m * product.n : ElementCount(planner.output(0));
  const auto finish = [&](Source& source) {
    if (to_scratch) {
      source.Scratch("y", *to_scratch);
    } else {
      source.Output("y", 0);
    }
    if (planner.signature().inputs.size() == 3) {
      source.Define("BIASES", ElementCount(planner.input(2))).Input("bias", 2);
      if (planner.input(2).size() > 1) source.Define("ADDEND", 1);
    }
  };
  planner.set_implementation(
      fmt::format("{} {}x{}x{}{}", gemm.name, tiling.tile_m, tiling.tile_n, tiling.tile_k,
                  tiling.splits > 1 ? fmt::format(" split {}", tiling.splits) : ""));
  layout.Define("BATCH", product.batch)
      .Define("M", product.m)
      .Define("N", product.n)
      .Define("K", product.k)
      .Define("A_ALONG_K", product.a.along_k ? 1 : 0)
      .Define("A_WIDTH", product.a.width)
      .Define("B_ALONG_K", product.b.along_k ? 1 : 0)
      .Define("B_WIDTH", product.b.width)
      .Define("Y_WIDTH", std::min(planner.Width(product.n), tiling.thread_n))
      .Define("Y_ELEMENTS", elements)
      .Define("TILE_M", tiling.tile_m)
      .Define("TILE_N", tiling.tile_n)
      .Define("TILE_K", tiling.tile_k)
      .Define("THREAD_M", tiling.thread_m)
      .Define("THREAD_N", tiling.thread_n)
      .Define("SPLITS", tiling.splits)
      .Define("SPLIT_DEPTH", tiling.steps(product) * tiling.tile_k)
      .Input("a", 0)
      .Input("b", 1);
  if (tiling.splits == 1) {
    finish(layout);
    planner.AddGroups(layout, tiling.tiles(product), tiling.threads());
    return;
  }
  const int64_t partials = planner.ReserveScratch(tiling.splits * elements);
  planner.AddGroups(layout.Scratch("y", partials), tiling.tiles(product) * tiling.splits,
                    tiling.threads());
  Source sum("reduce", {"sum", "reduce"});
  finish(sum.Define("TERMS", tiling.splits).Define("INNER", elements).Scratch("x", partials));
  AddReduction(sum, {tiling.splits, elements, elements}, planner);
}

void PlanOp(const op::MatMul& product, Planner& planner) {
  const Shape& y = planner.output(0);
  const int64_t batch = y.size() == 3 ? y[0] : 1;
  const int64_t m = y[y.size() - 2];
  const int64_t k = ElementCount(planner.input(0)) / (batch * m);
  AddGemm(DenseGemm(product, batch, m, y.back(), k, planner), planner);
}

}  // namespace lionet::kernels
