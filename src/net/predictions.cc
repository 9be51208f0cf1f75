#include "net/predictions.h"

#include <limits>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

using Columns = std::map<Column, Value>;

// score [R], and truth [R], which is 0 or 1 unless it is a soft target.
Columns OneScoreColumns(Value score, Value truth) {
  return {{Column::kTruth, truth},
          {Column::kAnswer, Greater(score, 0)},
          {Column::kTruthProbability, Sigmoid(Select(truth, score, -score))},
          {Column::kAnswerProbability, Sigmoid(Abs(score))},
          {Column::kMargin, score}};
}

// scores [R, C], labels [R].
Columns ClassColumns(Meaning meaning, Value scores, Value labels) {
  const Value best = Reshape(TopK(scores, 1), {-1});
  if (meaning == Meaning::kClassProbabilities) {
    scores = Log(Max(scores, std::numeric_limits<float>::min()));
  }
  const auto probability = [&](Value classes) {
    return meaning == Meaning::kYesScores
               ? Sum(Select(OneHot(classes, scores.size(1)), Sigmoid(scores), 0), 1)
               : Exp(-SoftmaxCrossEntropy(scores, Cast(classes, DType::kInt32)).loss);
  };
  // Probabilities would tie once they round to 1, where the scores still differ.
  return {{Column::kTruth, labels},
          {Column::kAnswer, best},
          {Column::kTruthProbability, probability(labels)},
          {Column::kAnswerProbability, probability(best)},
          {Column::kMargin, Slice(scores, 1, scores.size(1) - 1, 1) - Slice(scores, 1, 0, 1)}};
}

}  // namespace

std::map<Column, Range> ColumnLayout(const Predicted& predicted, int64_t samples) {
  std::map<Column, Range> layout;
  int64_t first = 0;
  const auto add = [&](Column column, int64_t width) {
    layout[column] = {first, first + samples * predicted.positions * width};
    first = RoundUp(layout[column].end, kGrain);
  };
  const bool is_class = predicted.kind == Predicted::Kind::kClass;
  add(Column::kCounted, 1);
  add(Column::kTruth, is_class ? 1 : predicted.size);
  add(Column::kAnswer, is_class ? 1 : predicted.size);
  if (!is_class || predicted.of_pixels) return layout;
  add(Column::kTruthProbability, 1);
  add(Column::kAnswerProbability, 1);
  if (predicted.size == 2) add(Column::kMargin, 1);
  return layout;
}

Columns PredictionColumns(const LossPrediction& prediction, Predicted& predicted) {
  const Value scores = StopGradient(prediction.scores);
  const Value answers = StopGradient(Cast(prediction.answers, DType::kFloat32));
  const Meaning meaning = prediction.meaning;
  const bool has_labels = answers.type().elements() == scores.size(0);
  const bool has_targets = answers.type().elements() == scores.type().elements();
  if (scores.rank() != 2 || meaning == Meaning::kFeatures ||
      !(meaning == Meaning::kTargets     ? has_targets
        : meaning == Meaning::kYesScores ? has_labels || has_targets
                                         : has_labels)) {
    throw BadInput(
        "a prediction needs a meaning, scores [R, C], and labels [R] or targets [R, C]; it has {} "
        "and {}",
        ToString(scores.shape()), ToString(answers.shape()));
  }
  predicted.size = scores.size(1);
  if (meaning == Meaning::kTargets || !has_labels) {
    predicted.kind =
        meaning == Meaning::kTargets ? Predicted::Kind::kNumbers : Predicted::Kind::kLabels;
    return {{Column::kTruth, answers}, {Column::kAnswer, scores}};
  }
  predicted.kind = Predicted::Kind::kClass;
  if (meaning != Meaning::kYesScores || predicted.size > 1) {
    return ClassColumns(meaning, scores, Reshape(answers, {-1}));
  }
  predicted.size = 2;
  return OneScoreColumns(Reshape(scores, {-1}), Reshape(answers, {-1}));
}

}  // namespace lionet
