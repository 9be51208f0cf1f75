// Opens the files that an input layer names, through the registered readers.
#pragma once

#include <memory>
#include <vector>

#include "job/job.h"
#include "lionet/reader.h"

namespace lionet {

inline constexpr int64_t kMaxRecordValues = int64_t{1} << 26;

// The records of `store_conf.path`: at least one, each of prod(store_conf.shape) values. If
// `classes` is above 0, every record has a label in [0, classes).
std::unique_ptr<Dataset> OpenDataset(const Job& job, const LayerProto& layer, int64_t classes);

// The first record of `store_conf.mean_file`, or of `std_file`, which must hold no zero.
std::vector<float> ReadMeanFile(const Job& job, const LayerProto& layer);
std::vector<float> ReadStdFile(const Job& job, const LayerProto& layer);

}  // namespace lionet
