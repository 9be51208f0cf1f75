// Kernels that run in turn and stand for one.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "backend/kernels/plan.h"
#include "base/arithmetic.h"

namespace lionet::cuda {

inline kernels::Operand InputAt(int index) { return {kernels::Operand::Role::kInput, index}; }
inline kernels::Operand OutputAt(int index) { return {kernels::Operand::Role::kOutput, index}; }

class Sequence : public Kernel {
 public:
  explicit Sequence(std::string name) : name_(std::move(name)) {}

  // Scratch for what one stage hands to another.
  kernels::Operand Reserve(uint64_t bytes) {
    return {kernels::Operand::Role::kScratch, 0,
            std::exchange(reserved_, reserved_ + RoundUp(bytes, kAlignment))};
  }
  void Add(std::shared_ptr<Kernel> kernel, std::vector<kernels::Operand> inputs,
           std::vector<kernels::Operand> outputs) {
    own_scratch_ = std::max(own_scratch_, kernel->scratch_bytes());
    stages_.push_back({std::move(kernel), std::move(inputs), std::move(outputs)});
  }

  void Enqueue(const Arguments& arguments) override {
    for (const Stage& stage : stages_) {
      Arguments own = {{}, {}, arguments.scratch.View(reserved_, own_scratch_)};
      for (const auto& input : stage.inputs) own.inputs.push_back(input.In(arguments));
      for (const auto& output : stage.outputs) own.outputs.push_back(output.In(arguments));
      stage.kernel->Enqueue(own);
    }
  }
  uint64_t scratch_bytes() const override { return reserved_ + own_scratch_; }
  std::string implementation() const override { return name_; }

 private:
  struct Stage {
    std::shared_ptr<Kernel> kernel;
    std::vector<kernels::Operand> inputs;
    std::vector<kernels::Operand> outputs;
  };

  std::string name_;
  std::vector<Stage> stages_;
  uint64_t reserved_ = 0;
  uint64_t own_scratch_ = 0;  // The most that a stage needs for itself.
};

}  // namespace lionet::cuda
