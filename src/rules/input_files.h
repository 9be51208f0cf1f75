// What the rules ask of an input's files. The driver may lack them, as only the workers' hosts need
// the data, and a pipe can be read only once; a rule then passes the input over.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "job/job.h"
#include "lionet/reader.h"

namespace lionet {

// Whether both inputs read one file and, if that is a .npz of several arrays, one of those.
bool ReadSameFile(const Job& job, const LayerProto& one, const LayerProto& other);
// Whether two inputs read the same values of the same file.
bool HaveSameRecords(const Job& job, const LayerProto& one, const LayerProto& other);

// Whether the file or folder is there, and can be read twice.
bool IsAtHand(const Job& job, const std::string& path);
// A store input's records in one phase, or null if they are not at hand.
std::unique_ptr<Dataset> OpenIfAtHand(const Job& job, const LayerProto& input, Phase phase);

// A file's number is scale * the net's + offset.
struct Unit {
  double scale = 1;
  double offset = 0;

  bool operator==(const Unit&) const = default;
};

// What an input's means and deviations make of its stored values.
class Scaling {
 public:
  // It reads any `mean_file` and `std_file`. `factor` multiplies the result.
  Scaling(const Job& job, const LayerProto& input, double factor);

  // For value `index` of a record of `size`.
  Unit At(size_t index, size_t size) const;
  // Within rounding.
  bool Equals(const Scaling& other) const;

 private:
  // Each has one number for all values, or one for each channel, or one for each value.
  std::vector<float> mean_;
  std::vector<float> deviation_;
  std::vector<float> channel_mean_;
  std::vector<float> channel_deviation_;
  double factor_;
};

}  // namespace lionet
