// What the files of the op table write their cases with.
#pragma once

#include <array>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "graph/attention.h"
#include "runtime/op_cases/cases.h"

namespace lionet {

class CaseList {
 public:
  const std::vector<OpCase>& cases() const { return cases_; }

 protected:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  // The size of a case, and how far its views lie from an aligned address.
  struct Form {
    bool tiny;
    uint64_t offset;
  };
  static constexpr Form kTiny = {true, 0};
  static constexpr Form kTinyUnaligned = {true, 4};
  static constexpr Form kLarge = {false, 0};
  static constexpr Form kLargeUnaligned = {false, 12};
  static constexpr Form kLargeHalfAligned = {false, 16};

  // Repeats each of `values` `run` times, and starts again at their end.
  static CaseInput Listed(const TensorType& type, const std::vector<double>& values,
                          int64_t run = 1) {
    return {type, [=](int64_t i) { return values[static_cast<size_t>(i / run) % values.size()]; }};
  }

  // The first sample is 2^32 - 7, so the sums wrap.
  static CaseInput Counter() { return Listed({{3}, DType::kInt32}, {-559038737, 1234567891, -7}); }

  uint64_t NextSeed() { return ++seed_; }
  CaseInput Floats(const Shape& shape, double low = -1, double high = 1) {
    return UniformInput(shape, NextSeed(), low, high);
  }
  CaseInput Integers(const Shape& shape, int64_t low, int64_t high) {
    return WholeInput({shape, DType::kInt32}, NextSeed(), low, high);
  }
  // Mostly negative, so that padding would win a maximum if it counted as 0.
  CaseInput Ties(const Shape& shape) { return WholeInput({shape}, NextSeed(), -3, 1); }

  void Add(const std::string& name, Form form, const Op& op, const std::vector<CaseInput>& inputs,
           const std::map<int, int>& in_place = {}) {
    cases_.push_back({name, op, inputs, form.offset, form.tiny, in_place});
  }

 private:
  uint64_t seed_ = 0;
  std::vector<OpCase> cases_;
};

// maps.cc
std::vector<OpCase> MapCases();

// solves.cc
std::vector<OpCase> SolveCases();

// forward.cc: what forward ops give, which the cases of their gradients take as input.

// (tap, element of x) for the real cells under element `output` of y.
std::vector<std::pair<int64_t, int64_t>> RealCells(const Window& window, const Shape& x,
                                                   const Shape& y, int64_t output);

// The mean of (x - around)^power down a column of x [R, C].
double Moment(const CaseInput& x, int64_t column, double around, int power);

// The keys that query i of sequence n sees.
std::vector<int64_t> SeenKeys(const AttentionLayout& at, const std::vector<HostTensor>& inputs,
                              int64_t n, int64_t i);

// y and log_sum of a case of Attention. They are computed when they are first read.
std::array<CaseInput, 2> AttentionResults(const OpCase& forward);

// For each element of each output of an attention or its gradient, without dropout: the root of the
// sum of the squares of all terms of it that a fused kernel rounds to 16 bits.
std::vector<std::vector<double>> AttentionSpreads(const OpCase& op_case);

}  // namespace lionet
