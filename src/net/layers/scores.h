// What the layers share that compare scores, their first source, with the labels of their second.
#pragma once

#include <optional>
#include <vector>

#include "lionet/layer.h"

namespace lionet {

// [R, C]: a row for each label, be that a sample's, a token's or a pixel's.
Value ScoreRows(LayerContext& layer);
// Undoes that.
Tensor FromScoreRows(LayerContext& layer, Value rows);

// The setting `field` as [1, classes], if it is given. One number stands for all if `may_be_one`.
std::optional<Value> PerClass(LayerContext& layer, const char* field,
                              const google::protobuf::RepeatedField<float>& numbers,
                              int64_t classes, bool may_be_one);

// The share of the training samples or pixels that each class has; empty if no data has been read.
std::vector<double> TrainingShares(const LayerContext& layer);

}  // namespace lionet
