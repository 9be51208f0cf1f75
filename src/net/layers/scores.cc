#include "net/layers/scores.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "job/excerpt.h"
#include "job/phases.h"
#include "net/layout.h"

namespace lionet {
namespace {

const DataFactsProto& FactsOfLabels(const LayerContext& layer) {
  const LayerProto* input = &LayerProto::default_instance();
  for (const LayerProto& other : layer.job().neuralnet().layer()) {
    if (other.name() != layer.conf().srclayers(1)) continue;
    if (!input->has_name() || InPhase(other, kTrain)) input = &other;
  }
  return input->store_conf().facts();
}

}  // namespace

Value ScoreRows(LayerContext& layer) {
  const Tensor scores = layer.Source(0);
  const Shape mask = layer.LabelShape(1);
  if (mask.empty()) return Rows(scores);
  const Shape shape = JobShape(scores);
  const bool is_image = !scores.is_sequence && (shape.size() == 3 || shape.size() == 4);
  if (!is_image || !std::equal(mask.begin(), mask.end(), shape.end() - 2)) {
    throw BadInput(
        "the masks of '{}' are {}, but '{}' gives {}; it needs a channel for each class and a "
        "score "
        "for each pixel, as a kResize or a kTransposedConvolution can give",
        layer.conf().srclayers(1), ToString(mask), layer.conf().srclayers(0), SampleShape(scores));
  }
  const Value pixels = AsImage(scores).value;
  return Reshape(pixels, {-1, pixels.size(-1)});
}

Tensor FromScoreRows(LayerContext& layer, Value rows) {
  const Shape mask = layer.LabelShape(1);
  if (mask.empty()) return layer.FromRows(rows);
  return {Reshape(rows, {-1, mask[0], mask[1], rows.size(1)}), true};
}

std::optional<Value> PerClass(LayerContext& layer, const char* field,
                              const google::protobuf::RepeatedField<float>& numbers,
                              int64_t classes, bool may_be_one) {
  if (numbers.empty()) return std::nullopt;
  if (numbers.size() == 1 && may_be_one) return Fill(layer.graph(), {1, classes}, numbers[0]);
  if (numbers.size() != classes) {
    const auto& names = FactsOfLabels(layer).class_name();
    const std::string order = Excerpt(Join(std::vector<std::string>(names.begin(), names.end())));
    throw BadInput("`{}` has {}, but '{}' gives {}; give one for each{}", field,
                   Counted(numbers.size(), "number"), layer.conf().srclayers(0),
                   Counted(classes, "score"),
                   names.size() == classes ? ", in the order " + order : "");
  }
  return Constant(layer.graph(), {1, classes}, {numbers.begin(), numbers.end()});
}

std::vector<double> TrainingShares(const LayerContext& layer) {
  const DataFactsProto& facts = FactsOfLabels(layer);
  std::vector<double> shares;
  for (const int64_t count : facts.class_count())
    shares.push_back(static_cast<double>(count) / static_cast<double>(facts.counted()));
  if (!shares.empty()) return shares;
  // The mean of a column of 0s and 1s is the share of the 1s.
  for (const ColumnFactsProto& target : facts.target()) shares.push_back(target.mean());
  return shares;
}

}  // namespace lionet
