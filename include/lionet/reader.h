// A reader gives an input layer its records. Register one under the name that jobs give as
// `store_conf.backend`:  const Registration<Reader> kIdx({"idx"}, OpenIdx);
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "lionet/random.h"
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

  // Training calls this in place of Read. `random` belongs to the sample and its step.
  virtual void ReadAugmented(int64_t index, RandomStream /*random*/,
                             std::span<float> values) const {
    Read(index, values);
  }
  // Fills one number for each `store_conf.target_column`.
  virtual void ReadTargets(int64_t /*index*/, std::span<float> /*targets*/) const {}
  // How many threads should share the records of a batch, each calling Read.
  virtual int threads() const { return 1; }
  // Whether the data is too large to walk through at each start. Its labels are then checked as
  // they are used.
  virtual bool streams() const { return false; }
  // A hash that tells copies of the data apart. With 0, Lionet hashes a sample of the records.
  virtual uint64_t Fingerprint() const { return 0; }
};

struct ReaderRequest {
  const LayerProto& layer;
  std::filesystem::path path;
  int64_t record_size;  // How many values each record must have.
  bool labelled;        // False for a mean or std file, and in predicting.
  // Finds any further file that the layer's settings name.
  std::function<std::filesystem::path(const std::string&)> resolve;
  bool training = true;      // False in validation and tests.
  std::string vocabulary{};  // For a text: its bytes, by index.
  bool predicting = false;   // The file is the user's new data.
};

// Throws an Error, with the file and the line or record, if the data is missing or malformed.
using Reader = std::function<std::unique_ptr<Dataset>(const ReaderRequest&)>;

}  // namespace lionet
