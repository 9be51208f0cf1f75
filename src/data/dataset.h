// Opens the files that an input layer names, through the registered readers, and checks and hashes
// their records.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/input_settings.h"
#include "data/readers.h"
#include "data/schema.h"
#include "data/text/windows.h"

namespace lionet {

// The records of the layer's `path` that `hold_out` leaves to the phase; there is at least one. The
// limits are those of CheckRecord, which every record has passed unless the data streams.
std::unique_ptr<Dataset> OpenDataset(const Job& job, const LayerProto& layer, int64_t classes,
                                     Phase phase = kTrain, int64_t index_limit = 0);

// Throws unless the label lies in [0, classes), and each value or id is a whole number in
// [0, index_limit). A limit of 0 is none, and only the fields that `record` has are checked.
void CheckRecord(const Dataset& dataset, int64_t index, const RecordBuffer& record, int64_t classes,
                 int64_t index_limit, bool ignores_labels = false);
// The same for values alone.
void CheckIndices(const Dataset& dataset, int64_t index, std::span<const float> values,
                  int64_t limit);

// A hash of all fields of one record.
uint64_t HashRecord(const Dataset& dataset, int64_t index);
// The data set's own, or else a hash of its records in their order. Of data that streams, or whose
// reader is not quick, it takes a sample.
uint64_t Fingerprint(const Job& job, const LayerProto& layer, const Dataset& dataset);

// The first record of `store_conf.mean_file`, or of `std_file`, which must hold no zero.
std::vector<float> ReadMeanFile(const Job& job, const LayerProto& layer);
std::vector<float> ReadStdFile(const Job& job, const LayerProto& layer);

// Whether two of the job's paths, neither empty, lead to one file by any spelling or link.
bool IsSamePath(const Job& job, const std::string& one, const std::string& other);

}  // namespace lionet
