// A language model that reads one token at a time, and carries its state on the device.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "train/executable.h"
#include "train/training_plan.h"

namespace lionet {

// The net that Task::kGenerate builds, for one row. Throws if the job is no character model.
std::unique_ptr<TrainingPlan> BuildTextModel(const Job& job);

class TextModel {
 public:
  // `values` is the model's block of parameters.
  TextModel(const TrainingPlan& plan, Device& device, std::span<const float> values);

  // Reads the next token's index, and returns the scores, before softmax, of the one after it.
  std::vector<float> Read(int32_t index);

 private:
  void Step(int32_t index);

  const Net& net_;
  Device& device_;
  Executable executable_;
  Action run_;
  std::vector<int32_t> remembered_;  // What the state holds, if the net has a limit.
};

// An index drawn from softmax(scores / temperature) by a `uniform` number in [0, 1). At a
// temperature of 0 it is the best.
int32_t SampleIndex(std::span<const float> scores, double temperature, double uniform);

}  // namespace lionet
