// Linear systems: the builders of lionet/value.h, and the gradient of op::Solve.
#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "graph/gradient_rules.h"

namespace lionet {
namespace {

Value WithRank(Value x, int rank) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return Reshape(x, shape);
}

// Along an axis where many right-hand sides meet one matrix, they become further columns, so that
// the matrix is factored once.
Value SolveBroadcast(const op::Solve& solve, Value a, Value b) {
  const auto refuse = [a, b](const char* reason) {
    return BadInput("cannot solve {} for {}: {}", ToString(a.shape()), ToString(b.shape()), reason);
  };
  if (a.rank() < 2 || b.rank() < 2 || a.size(-1) != a.size(-2) || a.size(-1) != b.size(-2)) {
    throw refuse("their last two sizes must be NxN and NxK");
  }
  const int rank = std::max(a.rank(), b.rank());
  a = WithRank(Cast(a, DType::kFloat32), rank);
  b = WithRank(Cast(b, DType::kFloat32), rank);
  Shape shape = b.shape();
  std::vector<int> order;
  std::vector<int> shared;
  for (int axis = 0; axis < rank - 2; ++axis) {
    if (a.size(axis) != b.size(axis) && a.size(axis) != 1 && b.size(axis) != 1) {
      throw refuse("their leading axes do not broadcast");
    }
    shape[axis] = std::max(a.size(axis), b.size(axis));
    (a.size(axis) == 1 ? shared : order).push_back(axis);
  }
  order.push_back(rank - 2);
  order.insert(order.end(), shared.begin(), shared.end());
  order.push_back(rank - 1);

  const int64_t size = a.size(-1);
  const Value matrices = Reshape(a, {-1, size, size});
  const Value sides = Transpose(Broadcast(b, shape), order);
  const Value x =
      a.graph().AddOp(solve, {matrices, Reshape(sides, {matrices.size(0), size, -1})})[0];
  std::vector<int> back(rank);
  for (int axis = 0; axis < rank; ++axis) back[order[axis]] = axis;
  return Transpose(Reshape(x, sides.shape()), back);
}

}  // namespace

Value Solve(Value a, Value b) { return SolveBroadcast({}, a, b); }

Value SolveTriangular(Value a, Value b, Triangle triangle) {
  return SolveBroadcast(
      {triangle.upper ? op::Solve::kUpper : op::Solve::kLower, triangle.unit_diagonal}, a, b);
}

// db solves a^T db = dx, and da = -db x^T wherever a was read.
std::vector<Value> SolveGradients(const op::Solve& solve, Value a, Value x, Value dx) {
  const bool lower = solve.form == op::Solve::kLower;
  op::Solve transposed = solve;
  if (solve.form != op::Solve::kGeneral) {
    transposed.form = lower ? op::Solve::kUpper : op::Solve::kLower;
  }
  const Value db = a.graph().AddOp(transposed, {Transpose(a, {0, 2, 1}), dx})[0];
  const Value da = -MatMul(db, x, {.transpose_b = true, .exact = true});
  if (solve.form == op::Solve::kGeneral) return {da, db};

  std::vector<float> indices(a.size(1));
  std::iota(indices.begin(), indices.end(), 0.0F);
  const Value column = Constant(a.graph(), {1, 1, a.size(1)}, indices);
  const Value row = Reshape(column, {1, -1, 1});
  const Value inwards = lower ? row - column : column - row;
  return {Select(Greater(inwards, solve.unit_diagonal ? 0.0F : -1.0F), da, 0), db};
}

}  // namespace lionet
