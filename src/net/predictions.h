// What an evaluation brings from the device for the metrics that need the whole set. A prediction
// is a few columns in kRows, each with an entry for each of its rows, so a net of 50,000 classes
// brings no more than one of two.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "lionet/layer.h"
#include "net/net.h"

namespace lionet {

enum class Column {
  kCounted,  // 0 for a row that is ignored.
  // The label and the predicted class; or else `size` targets, and as many scores or numbers.
  kTruth,
  kAnswer,
  // These are for classes, unless they are of pixels.
  kTruthProbability,
  kAnswerProbability,
  kMargin,  // Of two classes: a score that rises with the probability of the second.
};

// Where each of its columns lies, from the start of a micro-batch's PredictionRows::floats.
std::map<Column, Range> ColumnLayout(const Predicted& predicted, int64_t samples);

// Sets the kind and the size of `predicted`, and gives the columns but kCounted. Throws if the
// answers do not suit the scores.
std::map<Column, Value> PredictionColumns(const LossPrediction& prediction, Predicted& predicted);

}  // namespace lionet
