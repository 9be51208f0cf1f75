#include "backend/cpu/openblas.h"

#include <cblas.h>

#include <algorithm>
#include <limits>

#include "backend/cpu/blocks.h"
#include "backend/cpu/packed.h"

namespace lionet::cpu {
namespace {

// An operand as stored.
struct Factor {
  const float* data;
  blasint pitch;
  bool transposed;

  CBLAS_TRANSPOSE flag() const { return transposed ? CblasTrans : CblasNoTrans; }
  Factor FromRow(int64_t row) const {
    return {data + row * (transposed ? 1 : pitch), pitch, transposed};
  }
};

// y [m, n] += a [m, k] b [k, n], where a b that is a vector is dense.
void AddProduct(blasint m, blasint n, blasint k, Factor a, Factor b, float* y) {
  if (n > 1) {
    cblas_sgemm(CblasRowMajor, a.flag(), b.flag(), m, n, k, 1, a.data, a.pitch, b.data, b.pitch, 1,
                y, n);
  } else if (m > 1) {
    cblas_sgemv(CblasRowMajor, a.flag(), a.transposed ? k : m, a.transposed ? m : k, 1, a.data,
                a.pitch, b.data, 1, 1, y, 1);
  } else {
    *y += cblas_sdot(k, a.data, a.transposed ? a.pitch : 1, b.data, 1);
  }
}

}  // namespace

// The threads share out the rows of y.
std::optional<Routine> PlanOpenBlas(const op::MatMul& product, const ProductShape& shape,
                                    Team team) {
  if (std::max({shape.m, shape.n, shape.k}) > std::numeric_limits<blasint>::max()) return {};
  openblas_set_num_threads(1);
  const auto m = static_cast<blasint>(shape.m);
  const auto n = static_cast<blasint>(shape.n);
  const auto k = static_cast<blasint>(shape.k);
  const auto run = [=](const Arguments& arguments) {
    const float* bias = Input(arguments, 2);
    team.For(shape.batch * m, k * CeilDiv<int64_t>(n, kProductsAFloat), [&](Share share) {
      for (int64_t done = share.begin; done < share.end;) {
        const int64_t item = done / m;
        const int64_t row = done % m;
        const auto count = static_cast<blasint>(std::min(m - row, share.end - done));
        const Factor a{Input(arguments, 0) + item * m * k, product.transpose_a ? m : k,
                       product.transpose_a};
        const Factor b{Input(arguments, 1) + item * k * n, product.transpose_b ? k : n,
                       product.transpose_b};
        float* y = Output(arguments, 0) + done * n;
        if (bias == nullptr) {
          std::fill_n(y, int64_t{count} * n, 0.0F);
        } else {
          CopyBlock(bias, 0, count, n, y, n);
        }
        AddProduct(count, n, k, a.FromRow(row), b, y);
        done += count;
      }
    });
  };
  return Routine{run, 0, "OpenBLAS " + OpenBlasKernels()};
}

std::string OpenBlasKernels() { return std::string(openblas_get_corename()) + " kernels"; }

}  // namespace lionet::cpu
