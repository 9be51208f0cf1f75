// What an input layer's settings say.
#pragma once

#include <string>

#include "job/job.h"

namespace lionet {

// For messages: "lenet.conf:12: layer 'data'", at the line of that setting.
std::string SettingPlace(const Job& job, const LayerProto& layer, const std::string& field);

// The file that a layer's `field` names as `path`, which must exist.
std::filesystem::path FindFile(const Job& job, const LayerProto& layer, const std::string& field,
                               const std::string& path);

// Whether the settings speak of named columns, or of anything else that only a table has.
bool IsTable(const StoreProto& store);

// How many values or ids a record has. Throws if they are past the limit.
int64_t RecordSize(const Job& job, const LayerProto& layer);

// Whether the input reads its records in a new order each epoch.
bool Shuffles(const LayerProto& layer, Phase phase);

}  // namespace lionet
