// Products of dense matrices, blocked for the caches and shared among a team.
#pragma once

#include <cstdint>
#include <vector>

#include "backend/cpu/axes.h"
#include "backend/cpu/packed.h"
#include "backend/cpu/team.h"
#include "graph/op.h"

namespace lionet::cpu {

// `batch` products of [m, k] and [k, n].
struct ProductShape {
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
};

// y = a b + bias, as op::MatMul says. An element's bits do not depend on the number of threads.
class Product {
 public:
  Product(const op::MatMul& product, const ProductShape& shape, Team team);

  int64_t scratch_floats() const;

  // `bias` may be null.
  void Run(const float* a, const float* b, const float* bias, float* y, float* scratch) const;

 private:
  struct Task;

  int64_t thread_floats() const;
  Task TaskAt(int64_t item, int64_t end) const;
  void RunTask(const Task& task, const Task& next, float* scratch) const;

  Team team_;
  op::MatMul product_;
  ProductShape shape_;
  int parts_;            // Of the depth, each with a y of its own.
  int64_t block_depth_;  // What is packed of b at a time: this many rows of ...
  std::vector<Panel> panels_;
  int64_t strip_rows_;
  int64_t strips_;
  int64_t block_panels_;  // ... this many panels.
  int64_t blocks_;
  Deck deck_;  // Of items (batch, part, block, strip).
  Offsets a_rows_;
  Offsets a_columns_;
  Offsets y_rows_;
  Offsets y_columns_;
};

}  // namespace lionet::cpu
