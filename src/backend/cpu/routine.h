// What the CPU makes of an op: a function that runs it, with all that the shapes decide worked out
// beforehand.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "backend/cpu/lookahead.h"
#include "backend/cpu/numbers.h"
#include "backend/cpu/team.h"
#include "base/arithmetic.h"
#include "runtime/backend.h"

namespace lionet::cpu {

// How far apart to put the threads' own parts of the scratch, each of `floats`. A core's
// prefetchers run on past the end of its part, and without a gap they keep taking the lines that
// its neighbour is writing.
inline int64_t Apart(int64_t floats) {
  return RoundUp(floats + std::clamp<int64_t>(floats / 2, 4096, 65536), kLine);
}

struct Routine {
  std::function<void(const Arguments&)> run;
  int64_t scratch_floats = 0;
  std::string implementation = {};  // Empty for our own loops, on the SIMD target in use.
};

template <typename T = float>
T* Data(const Buffer& buffer) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(buffer.handle) + buffer.offset);
}

template <typename T = float>
const T* Input(const Arguments& arguments, size_t index) {
  return index < arguments.inputs.size() ? Data<T>(arguments.inputs[index]) : nullptr;
}

template <typename T = float>
T* Output(const Arguments& arguments, size_t index) {
  return index < arguments.outputs.size() ? Data<T>(arguments.outputs[index]) : nullptr;
}

// Gives the arguments of a routine the types of its signature. An absent one is null.
class Types {
 public:
  explicit Types(const Signature& signature) : inputs_(signature.inputs.size()) {
    for (const auto* types : {&signature.inputs, &signature.outputs}) {
      for (const TensorType& type : *types) narrow_.push_back(IsNarrow(type.dtype));
    }
  }

  bool any_narrow() const { return std::count(narrow_.begin(), narrow_.end(), true) > 0; }

  Numbers Input(const Arguments& arguments, size_t index) const {
    return {cpu::Input<void>(arguments, index), index < inputs_ && narrow_[index]};
  }
  Numbers Output(const Arguments& arguments, size_t index) const {
    return {Data<void>(arguments.outputs[index]), narrow_[inputs_ + index]};
  }

 private:
  size_t inputs_;
  std::vector<bool> narrow_;  // The inputs, then the outputs.
};

// map.cc
Routine Plan(const op::Map& map, const Signature& signature, Team team);

// layout.cc
Routine Plan(const op::Transpose& transpose, const Signature& signature, Team team);
Routine Plan(const op::Slice& slice, const Signature& signature, Team team);
Routine Plan(const op::Concat& concat, const Signature& signature, Team team);
Routine Plan(const op::Gather& gather, const Signature& signature, Team team);
Routine Plan(const op::GatherGrad& grad, const Signature& signature, Team team);
Routine Plan(const op::Crop& crop, const Signature& signature, Team team);
Routine Plan(const op::Resample& resample, const Signature& signature, Team team);
Routine Plan(const op::Widen& widen, const Signature& signature, Team team);

// matmul.cc
Routine Plan(const op::MatMul& product, const Signature& signature, Team team);

// solve.cc
Routine Plan(const op::Solve& solve, const Signature& signature, Team team);

// conv.cc
Routine Plan(const op::Conv& conv, const Signature& signature, Team team);
Routine Plan(const op::ConvGradInput& grad, const Signature& signature, Team team);
Routine Plan(const op::ConvGradWeight& grad, const Signature& signature, Team team);

// pool.cc
Routine Plan(const op::Pool& pool, const Signature& signature, Team team);
Routine Plan(const op::PoolGrad& grad, const Signature& signature, Team team);

// lrn.cc
Routine Plan(const op::Lrn& lrn, const Signature& signature, Team team);
Routine Plan(const op::LrnGrad& grad, const Signature& signature, Team team);

// reduce.cc
Routine Plan(const op::Sum& sum, const Signature& signature, Team team);
Routine Plan(const op::Moments& moments, const Signature& signature, Team team);

// layer_norm.cc
Routine Plan(const op::Rotate& rotate, const Signature& signature, Team team);
Routine Plan(const op::LayerNorm& norm, const Signature& signature, Team team);
Routine Plan(const op::LayerNormGrad& grad, const Signature& signature, Team team);

// attention.cc
Routine Plan(const op::Attention& attention, const Signature& signature, Team team);
Routine Plan(const op::AttentionGrad& grad, const Signature& signature, Team team);

// scores.cc
Routine Plan(const op::Softmax& softmax, const Signature& signature, Team team);
Routine Plan(const op::SoftmaxLoss& loss, const Signature& signature, Team team);
Routine Plan(const op::LabelRank& rank, const Signature& signature, Team team);
Routine Plan(const op::TopK& top, const Signature& signature, Team team);

}  // namespace lionet::cpu
