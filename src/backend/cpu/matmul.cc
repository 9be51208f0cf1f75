// MatMul. Each thread owns a rectangle of y and packs its own blocks of b, so none waits for
// another, and an element's bits do not depend on the number of threads.
#include <algorithm>

#include "backend/cpu/axes.h"
#include "backend/cpu/openblas.h"
#include "backend/cpu/packed.h"
#include "backend/cpu/routine.h"

namespace lionet::cpu {
namespace {

// A packed block of b fills about a third of L2.
constexpr int64_t kBlockDepth = 320;
constexpr int64_t kBlockWidth = 256;
// Packing an element of b costs as much as multiplying it with this many rows of a.
constexpr int64_t kPackingRows = 24;

class BlockedProduct {
 public:
  BlockedProduct(const op::MatMul& product, const ProductShape& shape, Team team)
      : team_(team),
        shape_(shape),
        transposed_b_(product.transpose_b),
        panels_(CutPanels(shape.n, shape.n)),
        block_panels_(kBlockWidth / SimdTarget().panel_width),
        block_depth_(RoundUp(CeilDiv(shape.k, CeilDiv(shape.k, kBlockDepth)), kLine)),
        a_rows_(Enumerate({{shape.m, product.transpose_a ? 1 : shape.k}})),
        a_columns_(Enumerate({{shape.k, product.transpose_a ? shape.m : 1}})),
        y_rows_(Enumerate({{shape.m, shape.n}})),
        y_columns_(Enumerate({{shape.n, 1}})) {
    // The grid whose largest rectangle is done soonest.
    const auto time = [&](int down, int across) {
      return (CeilDiv(shape.m, down) + kPackingRows) * CeilDiv(std::ssize(panels_), across);
    };
    const auto threads = static_cast<int>(CeilDiv<int64_t>(team.threads(), shape.batch));
    for (int down = 1; down <= threads; ++down) {
      if (time(down, threads / down) >= time(down_, across_)) continue;
      down_ = down;
      across_ = threads / down;
    }
    cost_ =
        (shape.m + kPackingRows) * shape.n / kProductsAFloat * shape.k / (int64_t{down_} * across_);
  }

  int64_t scratch_floats() const { return team_.Shares(rectangles(), cost_) * block_floats(); }

  void operator()(const Arguments& arguments) const {
    team_.For(rectangles(), cost_, [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        RunRectangle(arguments, i / across_ / down_,
                     Cut(shape_.m, down_, static_cast<int>(i / across_ % down_)),
                     Cut(std::ssize(panels_), across_, static_cast<int>(i % across_)),
                     Data(arguments.scratch) + share.index * block_floats());
      }
    });
  }

 private:
  int64_t rectangles() const { return shape_.batch * down_ * across_; }
  int64_t block_floats() const {
    return Apart(block_depth_ * std::min(kBlockWidth, panels_.back().end()));
  }

  void RunRectangle(const Arguments& arguments, int64_t item, Share rows, Share panels,
                    float* scratch) const {
    const auto [batch, m, n, depth] = shape_;
    const Matrix<const float> a{Input(arguments, 0) + item * m * depth, a_rows_.data(),
                                a_columns_.data()};
    const float* b = Input(arguments, 1) + item * depth * n;
    const Matrix<float> y{Output(arguments, 0) + item * m * n, y_rows_.data(), y_columns_.data()};
    for (int64_t first = panels.begin; first < panels.end; first += block_panels_) {
      const auto block =
          std::span(panels_).subspan(first, std::min(block_panels_, panels.end - first));
      for (int64_t k = 0; k < depth; k += block_depth_) {
        const Packed packed{block, std::min(block_depth_, depth - k), scratch};
        packed.Pack(b + (transposed_b_ ? k : k * n), transposed_b_ ? depth : n, transposed_b_);
        Multiply(a.From(rows.begin, k), rows.size(), packed, y.From(rows.begin, 0), k > 0,
                 Input(arguments, 2));
      }
    }
  }

  Team team_;
  ProductShape shape_;
  bool transposed_b_;
  std::vector<Panel> panels_;
  int64_t block_panels_;
  int64_t block_depth_;
  Offsets a_rows_;
  Offsets a_columns_;
  Offsets y_rows_;
  Offsets y_columns_;
  int down_ = 1;  // Each y is cut into down_ x across_ rectangles.
  int across_ = 1;
  int64_t cost_ = 0;  // Of a rectangle.
};

}  // namespace

Routine Plan(const op::MatMul& product, const Signature& signature, Team team) {
  const Shape& y = signature.outputs[0].shape;
  ProductShape shape{.batch = y.size() == 3 ? y[0] : 1, .m = y[y.size() - 2], .n = y.back()};
  shape.k = signature.inputs[0].elements() / shape.batch / shape.m;
  // A product with a vector reads its matrix once, so packing cannot pay. And on a processor that
  // we have no wide vectors for, OpenBLAS may have.
  if (shape.m == 1 || shape.n == 1 || SimdTarget().lanes < 8) {
    if (auto routine = PlanOpenBlas(product, shape, team)) return *routine;
  }
  const BlockedProduct blocked(product, shape, team);
  return {blocked, blocked.scratch_floats(), SimdTarget().name + " GEMM"};
}

}  // namespace lionet::cpu
