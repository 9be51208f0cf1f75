// Which phases a job has, and what part each layer plays in them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "job/job.h"
#include "lionet/layer_traits.h"

namespace lionet {

// Each * of the pattern stands for any text.
bool NameMatches(std::string_view pattern, std::string_view name);

// Whether the layer's `include` and `exclude` leave it in the phase.
bool InPhase(const LayerProto& layer, Phase phase);

// Those that its type is registered with. A `user_type` wins over any `type`.
LayerTraits TraitsOf(const LayerProto& layer);
// Whether it is a loss or a measure, whose second source has the labels or targets.
bool ReadsLabels(const LayerProto& layer);

// Whether the layer brings data into the net.
bool IsInput(const LayerProto& layer);
// Whether it is an input that `store_conf` describes.
bool IsStoreInput(const LayerProto& layer);
// Whether it is one of those whose records are windows of a text.
bool IsTextInput(const LayerProto& layer);

// The paths that its settings name, as they are written. Some are empty.
std::vector<std::string> NamedFiles(const LayerProto& layer);

// The rows in a worker group's batch from this input; a `batchsize` list is summed. 0 for a layer
// that is no input, or does not say.
int64_t BatchSize(const LayerProto& layer);

// How many numbers to predict each record of an input has: in columns, for each step of a series'
// horizon, in a file of their own, or under `multi_label` one for each class.
int TargetSize(const StoreProto& store);
// Whether a record's label is a mask, with a class for each pixel of its `shape`.
bool HasMasks(const StoreProto& store);
// How many labels a record of a kInput has: 1, or a mask's pixels.
int64_t LabelSize(const StoreProto& store);
// Whether each record has a weight of its own.
bool HasSampleWeights(const StoreProto& store);
// Whether any label may be kIgnoredLabel.
bool IgnoresLabels(const StoreProto& store);

// How many batches an evaluation of kVal or kTest takes: 0 for one pass over the whole set, and
// nothing if the job has no such phase.
std::optional<int> EvaluationSteps(const Job& job, Phase phase);

}  // namespace lionet
