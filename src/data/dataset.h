// Opens the files that an input layer names, through the registered readers.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "job/job.h"
#include "lionet/reader.h"

namespace lionet {

inline constexpr int64_t kMaxRecordValues = int64_t{1} << 26;

// The records of `store_conf.path`: at least one, each of prod(store_conf.shape) values. If
// `classes` is above 0, every record has a label in [0, classes).
std::unique_ptr<Dataset> OpenDataset(const Job& job, const LayerProto& layer, int64_t classes);

// The windows of a kCharRNN's text in one phase. If `index_limit` is above 0, the vocabulary must
// not be larger.
std::unique_ptr<Dataset> OpenText(const Job& job, const LayerProto& layer, Phase phase,
                                  int64_t index_limit);

// The bytes of the job's first kCharRNN, by index, preferring one that trains; empty without any.
std::string Vocabulary(const Job& job);

// Throws unless every value of a store input's records is a whole number in [0, limit).
void CheckIndices(const Job& job, const LayerProto& layer, const Dataset& dataset, int64_t limit);

// The data set's own, or else a hash of its size, its labels and a sample of its records.
uint64_t Fingerprint(const Dataset& dataset, int64_t record_size);

// The first record of `store_conf.mean_file`, or of `std_file`, which must hold no zero.
std::vector<float> ReadMeanFile(const Job& job, const LayerProto& layer);
std::vector<float> ReadStdFile(const Job& job, const LayerProto& layer);

}  // namespace lionet
