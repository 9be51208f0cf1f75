// The figures of an evaluation, from its tally. Each is defined as scikit-learn's is, with the
// plain mean over classes, labels or targets. One that is not defined for the data is NaN.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "net/net.h"

namespace lionet {

namespace tally {
class Tally;
}

using Figure = std::pair<std::string, double>;

// Of one class, or of one of several labels.
struct ClassResult {
  int64_t label = 0;
  int64_t support = 0;    // The rows that have it: samples, or pixels.
  int64_t predicted = 0;  // Those that were given it.
  double precision = 0;   // These four are 0 where they would divide by 0.
  double recall = 0;
  double f1 = 0;
  double iou = 0;
  double auc = 0;
};

// In the file's units.
struct TargetResult {
  double rmse = 0;
  double mae = 0;
  double r2 = 0;
};

// How good one layer's predictions are.
struct Results {
  std::string layer;
  std::string answers;  // The layer that gave the labels or targets.
  Predicted::Kind kind = Predicted::Kind::kClass;
  bool of_pixels = false;
  std::vector<std::string> names{};  // Of each class, label or target; its number, if it has none.
  // In the order of their labels. Classes that neither occur nor are predicted are left out.
  std::vector<ClassResult> classes{};
  std::vector<TargetResult> targets{};
  // Of classes: the cells that are not 0, by the true and then the predicted class.
  std::map<std::pair<int64_t, int64_t>, int64_t> confusion{};
};

// By their F1, and the larger first among equals.
std::vector<ClassResult> WorstClassesFirst(const Results& results);

// Up to `most` cells off the diagonal of the confusion matrix, the largest first.
using ConfusionCell = std::pair<std::pair<int64_t, int64_t>, int64_t>;
std::vector<ConfusionCell> CommonestConfusions(const Results& results, size_t most);

struct SampleResult {
  int64_t record = 0;  // In the first input's data of that phase.
  double loss = 0;     // Its part in the metric "loss"; NaN if the net has none.
  // The rest is of the main results, if the sample has one row of them and is not ignored.
  int64_t label = -1;
  int64_t predicted = -1;
  double label_probability = 0;
  double predicted_probability = 0;
  // Of several labels, 0 or 1 and a probability. Of numbers, in the file's units. Up to 256 of
  // them.
  std::vector<double> truths{};
  std::vector<double> answers{};
};

struct Scorecard {
  std::vector<Figure> figures;        // Less those that are not defined.
  std::vector<Results> results;       // The main one, which is the last layer's, comes first.
  std::vector<SampleResult> samples;  // If they were asked for.
};

// A file's number is scale * the net's + offset. There is a pair for each target, or none.
using UnitsOf = std::function<std::vector<std::pair<double, double>>(const Predicted&)>;

// `tally` is that of the whole evaluation.
Scorecard Score(const Job& job, Phase phase, const Net& net, tally::Tally tally,
                const UnitsOf& units_of);

// The names of the figures that Score can give.
std::vector<std::string> FigureNames(const Job& job, Phase phase, const Net& net);

// The layers' own metrics, from each term's sum and weight.
std::vector<Figure> MeanFigures(const Net& net, std::span<const double> term_sums);

}  // namespace lionet
