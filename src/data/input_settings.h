// What an input layer's settings say, whichever type it has and whichever message holds them.
#pragma once

#include <optional>
#include <string>

#include "job/job.h"

namespace lionet {

// For messages: "lenet.conf:12: layer 'data'", at the line of that setting.
std::string SettingPlace(const Job& job, const LayerProto& layer, const std::string& field);

// The file that a layer's `field` names as `path`, which must exist.
std::filesystem::path FindFile(const Job& job, const LayerProto& layer, const std::string& field,
                               const std::string& path);

// The backend that the layer's type stands for, or "".
std::string BackendOfType(const LayerProto& layer);
// Whether it is of one of SINGA's types, which read in the file's order unless told otherwise.
bool IsSingaInput(const LayerProto& layer);

// Whether the settings speak of named columns, or of anything else that only a table has.
bool IsTable(const StoreProto& store);

// How many values or ids a record has. Throws if they are past the limit.
int64_t RecordSize(const Job& job, const LayerProto& layer);
// How many training records share a token, as shuffled windows of a text do; otherwise 1.
int64_t Overlap(const LayerProto& layer);

// The layer's own `shuffle`.
std::optional<bool> GivenShuffle(const LayerProto& layer);
void SetShuffle(LayerProto& layer, bool shuffle);
// Whether the input reads its records in a new order each epoch.
bool Shuffles(const LayerProto& layer, Phase phase);

const DataFactsProto& FactsOf(const LayerProto& input);
DataFactsProto& FactsOf(LayerProto& input);
// An empty patch for the input, to which SetShuffle and FactsOf apply.
LayerProto InputPatch(const LayerProto& input);

}  // namespace lionet
