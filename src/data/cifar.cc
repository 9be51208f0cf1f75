// The "cifar10" backend: the binary version of CIFAR-10, held in memory. A record is a byte for the
// label, then the red, green and blue planes of a 32x32 image. A folder stands for the five
// training batches in it.

#include <array>
#include <deque>

#include "base/fail.h"
#include "data/input_stream.h"
#include "data/record_shape.h"
#include "data/values.h"
#include "lionet/layer.pb.h"

namespace lionet {
namespace {

constexpr int kClasses = 10;
constexpr int kTrainingBatches = 5;
constexpr size_t kPixels = 3072;

class CifarDataset : public Dataset {
 public:
  explicit CifarDataset(const std::filesystem::path& path) : name_(path.string()) {
    if (!std::filesystem::is_directory(path)) {
      Append(path);
      return;
    }
    for (int batch = 1; batch <= kTrainingBatches; ++batch) {
      Append(path / fmt::format("data_batch_{}.bin", batch));
    }
  }

  int64_t size() const override { return std::ssize(records_); }
  void Read(int64_t index, std::span<float> values) const override {
    BytesToFloats(&records_[static_cast<size_t>(index)][1], values);
  }
  bool has_labels() const override { return true; }
  int32_t Label(int64_t index) const override { return records_[static_cast<size_t>(index)][0]; }
  std::string Where(int64_t index) const override {
    return fmt::format("{}: record {}", name_, index + 1);
  }

 private:
  using Record = std::array<uint8_t, 1 + kPixels>;

  void Append(const std::filesystem::path& path) {
    InputStream file(path);
    Record record{};
    for (int64_t number = 1;; ++number) {
      const size_t bytes = file.Read(record.data(), record.size());
      if (bytes == 0 && !file.cut_short()) return;
      if (bytes > 0 && record[0] >= kClasses) {
        throw BadInput(
            "{}: record {} has the label {}, so this is no batch of CIFAR-10. Unpack its binary "
            "version, not the one for Python.",
            file.name(), number, record[0]);
      }
      if (bytes < record.size()) {
        throw BadInput("{}: the file is truncated in record {}. Fetch it again.", file.name(),
                       number);
      }
      records_.push_back(record);
    }
  }

  std::string name_;
  std::deque<Record> records_;
};

std::unique_ptr<Dataset> OpenCifar(const ReaderRequest& request) {
  if (!request.labelled) {
    throw BadInput(
        "{}: the backend cifar10 has no mean or std files. Use mean_value and std_value, or make "
        "kvfiles with `lionet convert`.",
        request.path.string());
  }
  const auto& sizes = request.layer.store_conf().shape();
  if (const Shape shape(sizes.begin(), sizes.end());
      shape != kCifarShape && shape != Shape{kPixels}) {
    throw BadInput("{}: each record is {}, but the shape of layer '{}' is {}. Change the shape.",
                   request.path.string(), ToString(kCifarShape), request.layer.name(),
                   ToString(shape));
  }
  return std::make_unique<CifarDataset>(request.path);
}

const Registration<Reader> kCifar({"cifar10"}, OpenCifar);

}  // namespace
}  // namespace lionet
