// How far a fused attention's inner roundings may move its results. Tensor cores take both operands
// in 16 bits, so such a kernel rounds the weights p, and ds, which it may make of p as rounded:
//   y = p v;  dv = p^T dy;  dq = ds k;  dk = ds^T q
// Where heads share k and v, it also rounds each head's dk and dv before it adds them up.
#include <cmath>
#include <numeric>

#include "graph/attention.h"
#include "runtime/op_cases/list.h"

namespace lionet {
namespace {

using Part = AttentionLayout::Part;

class Spreads {
 public:
  explicit Spreads(const OpCase& op_case)
      : inputs_(op_case.MakeInputs()),
        at_(op_case.op, op_case.MakeSignature().inputs),
        backward_(std::holds_alternative<op::AttentionGrad>(op_case.op)) {
    for (const TensorType& output : op_case.MakeSignature().outputs) {
      squares_.emplace_back(output.elements());
    }
  }

  std::vector<std::vector<double>> Run() && {
    for (n_ = 0; n_ < at_.sequences; ++n_) {
      for (head_ = 0; head_ < at_.q.heads; ++head_) AddHead();
    }
    for (std::vector<double>& output : squares_) {
      for (double& element : output) element = std::sqrt(element);
    }
    return std::move(squares_);
  }

 private:
  int64_t Row(const Part& part, int64_t step) const {
    return part.At(n_, step, head_ * part.heads / at_.q.heads);
  }
  const double* In(const Part& part, int64_t step) const {
    return &inputs_[part.input].values[Row(part, step)];
  }
  double Dot(const double* a, const double* b) const {
    return std::inner_product(a, a + at_.depth, b, 0.0);
  }
  // A row of the output has the terms factor * row[d], each of which is rounded so many times.
  void AddTerms(int output, int64_t first, double factor, const double* row, int roundings) {
    for (int64_t d = 0; d < at_.depth; ++d) {
      squares_[output][first + d] += roundings * (factor * row[d]) * (factor * row[d]);
    }
  }

  void AddHead() {
    std::vector<double> dk(at_.k.steps * at_.depth);
    std::vector<double> dv(dk.size());
    for (int64_t i = 0; i < at_.q.steps; ++i) {
      const std::vector<int64_t> keys = SeenKeys(at_, inputs_, n_, i);
      const auto power = [&](int64_t j) {
        return std::exp(at_.settings.scale * Dot(In(at_.q, i), In(at_.k, j)));
      };
      double total = 0;
      for (const int64_t j : keys) total += power(j);
      for (const int64_t j : keys) {
        const double p = power(j) / total;
        if (!backward_) {
          AddTerms(0, Row(at_.y, i), p, In(at_.v, j), 1);
          continue;
        }
        const double* dy = &inputs_[at_.y.gradient].values[Row(at_.y, i)];
        const double ds = at_.settings.scale * p * (Dot(dy, In(at_.v, j)) - Dot(dy, In(at_.y, i)));
        AddTerms(at_.q.gradient, Row(at_.q, i), ds, In(at_.k, j), 2);
        AddTerms(at_.k.gradient, Row(at_.k, j), ds, In(at_.q, i), 2);
        AddTerms(at_.v.gradient, Row(at_.v, j), p, dy, 1);
        for (int64_t d = 0; d < at_.depth; ++d) {
          dk[j * at_.depth + d] += ds * In(at_.q, i)[d];
          dv[j * at_.depth + d] += p * dy[d];
        }
      }
    }
    for (int64_t j = 0; backward_ && at_.group() > 1 && j < at_.k.steps; ++j) {
      AddTerms(at_.k.gradient, Row(at_.k, j), 1, &dk[j * at_.depth], 1);
      AddTerms(at_.v.gradient, Row(at_.v, j), 1, &dv[j * at_.depth], 1);
    }
  }

  std::vector<HostTensor> inputs_;
  AttentionLayout at_;
  bool backward_;
  std::vector<std::vector<double>> squares_;  // By output.
  int64_t n_ = 0;                             // The sequence, and the head of q, in hand.
  int64_t head_ = 0;
};

}  // namespace

std::vector<std::vector<double>> AttentionSpreads(const OpCase& op_case) {
  return Spreads(op_case).Run();
}

}  // namespace lionet
