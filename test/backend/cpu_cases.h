// What the tests of the CPU back end share.
#pragma once

#include <memory>
#include <vector>

#include "base/fail.h"
#include "runtime/devices.h"
#include "runtime/op_cases/cases.h"
#include "runtime/op_cases/runner.h"

namespace lionet {

inline std::unique_ptr<Backend> OpenCpu(int threads) {
  BackendOptions options;
  options.threads = threads;
  return OpenDevice(ChooseDevice("cpu").device, options);
}

// The three directions of a convolution with square filters.
inline std::vector<OpCase> ConvCases(const Shape& x, int64_t filters, int64_t size, int64_t pad,
                                     int64_t stride = 1, int64_t groups = 1) {
  const op::Conv conv{{{size, size}, {stride, stride}, {pad, pad}, {pad, pad}, {1, 1}}, groups};
  const CaseInput in = UniformInput(x, 1);
  const CaseInput w = UniformInput({filters, size, size, x.back() / groups}, 2);
  const CaseInput dy = UniformInput(OutputTypes(conv, {in.type, w.type})[0].shape, 3);
  return {{ToString(x), conv, {in, w, UniformInput({filters}, 4)}, 4},
          {ToString(x), op::ConvGradInput{conv, x}, {dy, w}, 4},
          {ToString(x), op::ConvGradWeight{conv}, {dy, in}, 4}};
}

inline OpCase ProductCase(int64_t m, int64_t n, int64_t k, bool transpose_a, bool transpose_b) {
  return {fmt::format("{} {} {}", ToString({m, n, k}), transpose_a, transpose_b),
          op::MatMul{transpose_a, transpose_b},
          {UniformInput(transpose_a ? Shape{k, m} : Shape{m, k}, 1),
           UniformInput(transpose_b ? Shape{n, k} : Shape{k, n}, 2), UniformInput({n}, 3)}};
}

// Both directions of a causal attention within a window, whose heads all share one of the keys.
inline std::vector<OpCase> AttentionCases(int64_t steps, int64_t heads, int64_t width) {
  const op::Attention attention = {.scale = 0.25F, .causal = true, .window = 70};
  const Shape y = {1, steps, heads, width};
  const CaseInput q = UniformInput(y, 1);
  const CaseInput k = UniformInput({1, steps, 1, width}, 2);
  const CaseInput v = UniformInput({1, steps, 1, width}, 3);
  const OpCase forward = {ToString(y), attention, {q, k, v}};
  std::vector<CaseInput> inputs = {UniformInput(y, 4)};
  for (const HostTensor& output : CaseRunner(*OpenCpu(1), forward).Run()) {
    inputs.push_back({output.type, [values = output.values](int64_t i) { return values[i]; }});
  }
  inputs.insert(inputs.end(), {q, k, v});
  return {forward, {ToString(y), op::AttentionGrad{attention}, inputs}};
}

}  // namespace lionet
