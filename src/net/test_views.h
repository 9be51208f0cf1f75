// Test-time augmentation. Outside training, the layers that lead to a net's answer are built once
// for each view of the images, and the answer becomes the mean of theirs. It is all one graph, so
// evaluation, `predict` and `export` agree.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "net/layer_call.h"

namespace lionet {

// The settings of an input's views. They hold for all inputs of its name, whichever states them.
const AugmentProto& ViewSettings(const JobProto& job, const LayerProto& input);
bool HasTestViews(const AugmentProto& conf);

// Records [N, ..., H, W] as the view shows them.
Value Viewed(Value records, View view);

class TestViews {
 public:
  explicit TestViews(NetUnderConstruction& building);

  // For a layer that has just been built, by `build`: builds it for each view, if it leads to an
  // answer. If it is one, later layers get the mean of the views.
  void Add(const LayerProto& conf, const std::function<void()>& build);

 private:
  using Outputs = std::map<std::string, std::vector<LayerOutput>>;

  void FindAnswers();
  // `outputs` has the layer's output for each view.
  void Average(const std::vector<const LayerOutput*>& outputs, LayerOutput& mean) const;

  NetUnderConstruction& building_;
  std::vector<View> views_;
  std::vector<Outputs> outputs_;  // By view.
  std::set<std::string> answers_;
  std::set<std::string> viewed_;  // The answers, and all that lead to them.
};

}  // namespace lionet
