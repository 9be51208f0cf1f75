// Which phases a job has, and which layers feed them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "job/job.h"

namespace lionet {

// Whether the layer's `include` and `exclude` leave it in the phase.
bool InPhase(const LayerProto& layer, Phase phase);

// A `user_type` wins over any `type`.
bool IsType(const LayerProto& layer, LayerType type);
// Whether the layer has one of these built-in types.
bool IsAnyOf(const LayerProto& layer, std::initializer_list<LayerType> types);
// Whether it is a loss or a measure, whose second source has the labels or targets.
bool ReadsLabels(const LayerProto& layer);

// Whether the layer brings data into the net.
bool IsInput(const LayerProto& layer);
// Whether it is an input that `store_conf` describes.
bool IsStoreInput(const LayerProto& layer);
// Whether it is one that `char_rnn_conf` describes.
bool IsTextInput(const LayerProto& layer);

// The `path` and the `hold_out` of a store input or a text input.
const std::string& DataPath(const LayerProto& input);
float HeldFraction(const LayerProto& input);

// The paths that its settings name, as they are written. Some are empty.
std::vector<std::string> NamedFiles(const LayerProto& layer);

// The rows in a worker group's batch from this input; a `batchsize` list is summed. 0 for a layer
// that is no input, or does not say.
int64_t BatchSize(const LayerProto& layer);

// How many batches an evaluation of kVal or kTest takes: 0 for one pass over the whole set, and
// nothing if the job has no such phase.
std::optional<int> EvaluationSteps(const Job& job, Phase phase);

}  // namespace lionet
