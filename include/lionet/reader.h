// A reader gives an input layer its records. Register one under the name that jobs give as
// `store_conf.backend`:  const Registration<Reader> kIdx({"idx"}, OpenIdx);
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "lionet/registry.h"

namespace lionet {

class LayerProto;

// Records in file order, read by index, so that a job's place in its data follows from the step.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  // Fills `values`, which has room for one record, in C,H,W order and not normalised.
  virtual void Read(int64_t index, std::span<float> values) const = 0;
  virtual bool has_labels() const = 0;
  virtual int32_t Label(int64_t index) const = 0;
  // For messages: "train.csv:17", "labels.idx: record 17".
  virtual std::string Where(int64_t index) const = 0;
};

struct ReaderRequest {
  const LayerProto& layer;
  std::filesystem::path path;
  int64_t record_size;  // How many values each record must have.
  bool labelled;        // False for a mean or std file.
  // Finds any further file that the layer's settings name.
  std::function<std::filesystem::path(const std::string&)> resolve;
  bool training = true;      // False in validation and tests.
  std::string vocabulary{};  // For a text: its bytes, by index.
};

// Throws an Error, with the file and the line or record, if the data is missing or malformed.
using Reader = std::function<std::unique_ptr<Dataset>(const ReaderRequest&)>;

}  // namespace lionet
