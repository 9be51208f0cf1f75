// The reference of op::Solve: the product with an inverse that Gauss-Jordan elimination gives.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "backend/op_reference_estimate.h"
#include "runtime/op_cases/cases.h"

namespace lionet {

using Matrix = std::vector<std::vector<double>>;

// Nothing if the matrix is singular.
inline std::optional<Matrix> Inverse(Matrix a) {
  const size_t n = a.size();
  for (size_t i = 0; i < n; ++i) {
    a[i].resize(2 * n);
    a[i][n + i] = 1;
  }
  for (size_t k = 0; k < n; ++k) {
    for (size_t i = k + 1; i < n; ++i) {
      if (std::abs(a[i][k]) > std::abs(a[k][k])) std::swap(a[i], a[k]);
    }
    const double pivot = a[k][k];
    if (std::abs(pivot) < 1e-13) return std::nullopt;
    for (double& entry : a[k]) entry /= pivot;
    for (size_t i = 0; i < n; ++i) {
      const double factor = i == k ? 0 : a[i][k];
      for (size_t j = 0; j < 2 * n; ++j) a[i][j] -= factor * a[k][j];
    }
  }
  for (std::vector<double>& row : a) row.erase(row.begin(), row.end() - std::ssize(a));
  return a;
}

// Matrix `index` of a, as the op reads it.
inline Matrix AsRead(const op::Solve& solve, const HostTensor& a, int64_t index) {
  const int64_t n = a.type.shape[1];
  Matrix matrix(n, std::vector<double>(n));
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = solve.form == op::Solve::kUpper ? i : 0;
         j <= (solve.form == op::Solve::kLower ? i : n - 1); ++j) {
      matrix[i][j] = i == j && solve.unit_diagonal ? 1 : a.values[(index * n + i) * n + j];
    }
  }
  return matrix;
}

// Elimination gives the exact solution of a system whose sums have been rounded. So each equation
// is off by the error of the sum a x, and the inverse carries that into x.
inline std::vector<Estimate> Solutions(const op::Solve& solve, const HostTensor& a,
                                       const HostTensor& b) {
  const int64_t n = b.type.shape[1];
  const int64_t columns = b.type.shape[2];
  std::vector<Estimate> x(b.values.size(), {std::nan("")});
  for (int64_t system = 0; system < b.type.shape[0]; ++system) {
    const Matrix matrix = AsRead(solve, a, system);
    const std::optional<Matrix> inverse = Inverse(matrix);
    for (int64_t c = 0; c < columns && inverse; ++c) {
      const auto at = [&](int64_t row) { return (system * n + row) * columns + c; };
      for (int64_t i = 0; i < n; ++i) {
        x[at(i)] = {};
        for (int64_t j = 0; j < n; ++j) x[at(i)].value += (*inverse)[i][j] * b.values[at(j)];
      }
      for (int64_t j = 0; j < n; ++j) {
        Total sum;
        for (int64_t k = 0; k < n; ++k) sum.Add(Estimate{matrix[j][k]} * Estimate{x[at(k)].value});
        for (int64_t i = 0; i < n; ++i) {
          x[at(i)].error += std::abs((*inverse)[i][j]) * sum.Get().error;
        }
      }
    }
  }
  return x;
}

}  // namespace lionet
