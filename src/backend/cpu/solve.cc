// Solve, a matrix at a time. Every inner loop subtracts a multiple of one row from another.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/cpu/routine.h"
#include "lionet/value.h"

namespace lionet::cpu {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

void SubtractMultiple(float* row, float factor, const float* other, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) row[i] -= factor * other[i];
}

// Overwrites a [n, n] with L, below the diagonal, and U, and swaps the rows of x [n, columns] as it
// does those of a. Returns false if the matrix is singular.
bool Factor(float* a, int64_t n, float* x, int64_t columns) {
  for (int64_t k = 0; k < n; ++k) {
    int64_t best = k;
    for (int64_t i = k + 1; i < n; ++i) {
      if (std::abs(a[i * n + k]) > std::abs(a[best * n + k])) best = i;
    }
    float* row = a + k * n;
    if (best != k) {
      std::swap_ranges(row, row + n, a + best * n);
      std::swap_ranges(x + k * columns, x + (k + 1) * columns, x + best * columns);
    }
    float subtracted = 0;
    for (int64_t j = 0; j < k; ++j) subtracted += std::abs(row[j] * a[j * n + k]);
    if (const bool sound = std::abs(row[k]) > op::Solve::kLeastPivot * subtracted; !sound) {
      return false;
    }
    for (float* below = row + n; below < a + n * n; below += n) {
      below[k] /= row[k];
      SubtractMultiple(below + k + 1, below[k], row + k + 1, n - k - 1);
    }
  }
  return true;
}

// Solves a triangle of a [n, n] for x [n, columns], in place. Returns false if it is singular.
bool Substitute(const float* a, int64_t n, Triangle triangle, float* x, int64_t columns) {
  for (int64_t done = 0; done < n; ++done) {
    const int64_t i = triangle.upper ? n - 1 - done : done;
    const int64_t first = triangle.upper ? i + 1 : 0;
    float* row = x + i * columns;
    for (int64_t k = first; k < first + done; ++k) {
      SubtractMultiple(row, a[i * n + k], x + k * columns, columns);
    }
    if (triangle.unit_diagonal) continue;
    const float pivot = a[i * n + i];
    if (pivot == 0 || std::isnan(pivot)) return false;
    for (int64_t c = 0; c < columns; ++c) row[c] /= pivot;
  }
  return true;
}

// `scratch` holds a general matrix's factors.
bool SolveInPlace(const op::Solve& solve, const float* a, int64_t n, float* x, int64_t columns,
                  float* scratch) {
  if (solve.form != op::Solve::kGeneral) {
    return Substitute(a, n, {solve.form == op::Solve::kUpper, solve.unit_diagonal}, x, columns);
  }
  std::copy_n(a, n * n, scratch);
  return Factor(scratch, n, x, columns) &&
         Substitute(scratch, n, {.unit_diagonal = true}, x, columns) &&
         Substitute(scratch, n, {.upper = true}, x, columns);
}

}  // namespace

Routine Plan(const op::Solve& solve, const Signature& signature, Team team) {
  const Shape& shape = signature.outputs[0].shape;
  const int64_t count = shape[0];
  const int64_t n = shape[1];
  const int64_t columns = shape[2];
  const bool factors = solve.form == op::Solve::kGeneral;
  const int64_t cost = n * n * (columns + (factors ? n / 3 : 0));
  const int64_t room = factors ? Apart(n * n) : 0;
  const auto run = [=](const Arguments& arguments) {
    team.For(count, cost, [&](Share share) {
      float* scratch = factors ? Data(arguments.scratch) + room * share.index : nullptr;
      for (int64_t i = share.begin; i < share.end; ++i) {
        float* x = Output(arguments, 0) + i * n * columns;
        std::copy_n(Input(arguments, 1) + i * n * columns, n * columns, x);
        if (!SolveInPlace(solve, Input(arguments, 0) + i * n * n, n, x, columns, scratch)) {
          std::fill_n(x, n * columns, kNan);
        }
      }
    });
  };
  return {run, room * team.Shares(count, cost)};
}

}  // namespace lionet::cpu
