// A language model that reads a text token by token, and carries its state on the device.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "predict/resident_weights.h"
#include "train/executable.h"
#include "train/training_plan.h"

namespace lionet {

// The net that Task::kGenerate builds, for one row. Throws if the job is no character model.
std::unique_ptr<TrainingPlan> BuildTextModel(const Job& job);

// The job with room for `tokens` in its context, so that a chat need not fit the rows of training.
// Nothing if its parameters depend on that length.
std::optional<Job> WithContext(const Job& job, int64_t tokens);

class TextModel {
 public:
  TextModel(const TrainingPlan& plan, Device& device, const ParameterReader& read);

  // Reads at least one more token, and returns the scores, before softmax, of the one that follows.
  std::vector<float> Read(std::span<const int32_t> tokens);

 private:
  // Takes the tokens into the state, in one pass if the net allows, and computes no scores.
  void Prefill(std::span<const int32_t> tokens);
  void Step(int32_t token);

  const TrainingPlan& plan_;
  const Net& net_;
  Device& device_;
  ResidentWeights weights_;
  Executable executable_;
  Action run_;
  std::map<size_t, Executable> prefills_;  // By the number of their tokens.
  std::vector<int32_t> remembered_;        // What the state holds, if the net has a limit.
};

// An index drawn from softmax(scores / temperature) by a `uniform` number in [0, 1). At a
// temperature of 0 it is the best.
int32_t SampleIndex(std::span<const float> scores, double temperature, double uniform);

// Keeps the `top_k` likeliest of the tokens, and of those the fewest whose probabilities under
// softmax(scores / temperature) sum to `top_p`.
void KeepLikeliest(std::span<const float> scores, double temperature, std::optional<int> top_k,
                   std::optional<double> top_p, std::vector<int32_t>& tokens);

}  // namespace lionet
