// Unlabelled data to predict from, read as an input layer reads its own.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "job/job.h"
#include "lionet/reader.h"
#include "lionet/shape.h"

namespace lionet {

// The reader of new data for an input: the one that its path shows, or else the layer's own.
std::string BackendFor(const Job& job, const LayerProto& layer, const std::string& path);

// The `image_path` for another table of images than the layer's own: the one that an option gives;
// or a folder named after it as training's is, such as test_images for test.csv; or else
// training's.
std::string ImagePathFor(const Job& job, const LayerProto& layer,
                         const std::filesystem::path& table);

// The file of each of the `needed` input layers. `given` has paths by the layers' names, and under
// "" a path for all the others: any file for one input, a .npz of arrays by name, or a CSV file for
// tables. Throws if an input has no data, or a name is none of the job's inputs.
std::vector<std::string> AssignFiles(const Job& job, const std::vector<const LayerProto*>& needed,
                                     const std::map<std::string, std::string>& given);

struct NewData {
  // One for each sample of the file, so that answers stay in step with it.
  std::unique_ptr<Dataset> records;
  // The layer's own or, for token ids, the length of the file's sequences, which may be shorter.
  int64_t record_size = 0;
  // For each record, whether `missing: kSkip` or `skip_corrupt` leaves it out. It must not be read.
  std::vector<bool> skipped;
  // Under `padding_index`, the ids of each record before its padding.
  std::vector<int32_t> lengths{};
};

// The format is the one that the path shows, or else the layer's. `shape` is the layer's.
NewData OpenNewData(const Job& job, const LayerProto& layer, const Shape& shape,
                    const std::string& path, const std::function<void(const std::string&)>& print);

}  // namespace lionet
