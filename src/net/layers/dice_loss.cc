// Sources: scores [N, C, H, W], then an input with masks. The output is p: each pixel's softmax or,
// under `sigmoid`, each score's sigmoid. With t = 1 where a pixel has the class, and sums over the
// pixels of one image that are not ignored:
//   loss = the mean over the classes of 1 - (2 sum of p t + smooth) / (sum of p + t, plus smooth)
// Each image is judged by itself, so the loss does not depend on how the batch is cut.
#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "net/layers/scores.h"

namespace lionet {
namespace {

// [N, C] -> [N, 1]
Value MeanOverClasses(LayerContext& layer, Value losses) {
  const auto& given = layer.conf().diceloss_conf().class_weight();
  const std::optional<Value> weights =
      PerClass(layer, "class_weight", given, losses.size(1), false);
  if (!weights) return Sum(losses, 1) / static_cast<float>(losses.size(1));
  const float total = std::accumulate(given.begin(), given.end(), 0.0F);
  if (total == 0)
    throw BadInput("`class_weight` is 0 for every class, which leaves nothing to learn");
  return Sum(losses * *weights, 1) / total;
}

Tensor DiceLoss(LayerContext& layer) {
  const DiceLossProto& conf = layer.conf().diceloss_conf();
  const Value scores = ScoreRows(layer);
  const Shape mask = layer.LabelShape(1);
  if (mask.empty())
    throw BadInput("it needs masks; give '{}' a `mask_path`", layer.conf().srclayers(1));
  const int64_t width = scores.size(1);
  if (width == 1 && !conf.sigmoid()) {
    throw BadInput("'{}' gives one score a pixel; set `diceloss_conf {{ sigmoid: true }}`",
                   layer.conf().srclayers(0));
  }
  const Value labels = layer.Labels(1, std::max<int64_t>(width, 2));
  const Value p = conf.sigmoid() ? Sigmoid(scores) : Softmax(scores);
  const Value t = width == 1 ? Reshape(labels, {-1, 1}) : OneHot(labels, width);
  const std::optional<Value> weights = layer.LabelWeights();
  const auto over_pixels = [&](Value x) {
    if (weights) x = Select(Reshape(*weights, {-1, 1}), x, 0);
    return Reshape(Sum(Reshape(x, {-1, ElementCount(mask), width}), 1), {-1, width});
  };
  const Value overlap =
      (2 * over_pixels(p * t) + conf.smooth()) / (over_pixels(p + t) + conf.smooth());
  const Value loss = MeanOverClasses(layer, 1 - overlap);
  layer.AddObjective(loss * conf.scale());
  layer.AddMetric("loss", loss);
  return FromScoreRows(layer, p);
}

LayerTraits DiceTraits(const LayerProto& layer) {
  return {.role = Role::kLoss,
          .meaning = layer.diceloss_conf().sigmoid() ? Meaning::kYesScores : Meaning::kClassScores};
}

const Registration<Layer> kDiceLossLayer({"kDiceLoss"}, {.build = DiceLoss, .traits = DiceTraits});

}  // namespace
}  // namespace lionet
