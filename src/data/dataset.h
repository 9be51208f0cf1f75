// Opens the files that an input layer names, through the registered readers.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/hold_out.h"
#include "data/schema.h"
#include "job/job.h"

namespace lionet {

// `store_conf.backend`, or what the layer's type, settings and path show; "" if they do not.
std::string BackendOf(const Job& job, const LayerProto& layer);
// The same, which throws unless there is such a reader and it goes with the settings.
std::string CheckedBackend(const Job& job, const LayerProto& layer);
// Whether several threads may each read a batch of the layer's records at once.
bool ReadsSideBySide(const Job& job, const LayerProto& layer);

// The file that a layer's `field` names as `path`, which must exist.
std::filesystem::path FindFile(const Job& job, const LayerProto& layer, const std::string& field,
                               const std::string& path);

// What `store_conf.hold_out` draws from: the seed of a pinned split, else the job's.
RandomStream SplitStream(const Job& job, const SplitFactsProto& pinned = {});
// How the input's `hold_out`, which is above 0, cuts its `size` records.
HoldOut SplitOf(const Job& job, const StoreProto& store, int64_t size);

// Whether the input reads its records in a new order each epoch.
bool Shuffles(const LayerProto& layer, Phase phase);

// The records of `store_conf.path` that `hold_out` leaves to the phase: at least one, each of
// prod(store_conf.shape) values. If `classes` is above 0, every record has a label, and unless the
// data streams it is checked to lie in [0, classes).
std::unique_ptr<Dataset> OpenDataset(const Job& job, const LayerProto& layer, int64_t classes,
                                     Phase phase = kTrain);
// Throws if it does not.
int32_t CheckedLabel(const Dataset& dataset, int64_t index, int64_t classes);

// The windows of a kCharRNN's text in one phase. If `index_limit` is above 0, the vocabulary, or
// the range of token ids, must not be larger.
std::unique_ptr<Dataset> OpenText(const Job& job, const LayerProto& layer, Phase phase,
                                  int64_t index_limit);

// The bytes of the job's first kCharRNN, by index, preferring one that trains; empty without any,
// or if it reads token ids.
std::string Vocabulary(const Job& job);

// Throws unless every value of a record is a whole number in [0, limit).
void CheckIndices(const Dataset& dataset, int64_t index, std::span<const float> values,
                  int64_t limit);

// A hash of one record's values, label and targets. `numbers` has room for the values and the
// `targets`.
uint64_t HashRecord(const Dataset& dataset, int64_t index, std::span<float> numbers,
                    size_t targets);
// The data set's own, or else a hash of its records in their order. Of data that streams, and of
// a user's own reader, which may be as slow, it takes a sample.
uint64_t Fingerprint(const Dataset& dataset, int64_t record_size,
                     const LayerProto& layer = LayerProto::default_instance());

// The first record of `store_conf.mean_file`, or of `std_file`, which must hold no zero.
std::vector<float> ReadMeanFile(const Job& job, const LayerProto& layer);
std::vector<float> ReadStdFile(const Job& job, const LayerProto& layer);

}  // namespace lionet
