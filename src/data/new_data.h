// Unlabelled data to predict from, read as an input layer reads its own.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "job/job.h"
#include "lionet/reader.h"
#include "lionet/shape.h"

namespace lionet {

struct NewData {
  std::unique_ptr<Dataset> records;
  // The layer's own or, for token ids, the length of the file's sequences, which may be shorter.
  int64_t record_size = 0;
};

// The format is the one that the path shows, or else the layer's. `shape` is the layer's.
NewData OpenNewData(const Job& job, const LayerProto& layer, const Shape& shape,
                    const std::string& path, const std::function<void(const std::string&)>& say);

}  // namespace lionet
