// The "cifar10" backend: the binary version of CIFAR-10. A record is a byte for the label, then the
// red, green and blue planes of a 32x32 image. A folder stands for the five training batches in it.

#include <array>

#include "base/dtype.h"
#include "base/fail.h"
#include "data/schema.h"
#include "data/stored_bytes.h"

namespace lionet {
namespace {

constexpr int kClasses = 10;
constexpr int kTrainingBatches = 5;
constexpr size_t kPixels = 3072;
constexpr size_t kRecordBytes = 1 + kPixels;
const Shape kCifarShape = {3, 32, 32};

class CifarDataset final : public Dataset {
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

  int64_t size() const override { return static_cast<int64_t>(records_.size() / kRecordBytes); }
  void Read(int64_t index, std::span<float> values) const override {
    ConvertNumbers<uint8_t, float>(records_.View(Start(index) + 1, kPixels).data(), kPixels,
                                   values.data());
  }
  bool has_labels() const override { return true; }
  int32_t Label(int64_t index) const override { return records_.View(Start(index), 1)[0]; }
  std::string Where(int64_t index) const override {
    return fmt::format("{}: record {}", name_, index + 1);
  }
  bool streams() const override { return records_.on_disk(); }

 private:
  static uint64_t Start(int64_t index) { return static_cast<uint64_t>(index) * kRecordBytes; }

  void Append(const std::filesystem::path& path) {
    InputStream file(path);
    std::array<uint8_t, kRecordBytes> record{};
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
      records_.Append(record);
    }
  }

  std::string name_;
  StoredBytes records_;
};

std::unique_ptr<Dataset> OpenCifar(const ReaderRequest& request) {
  if (!request.labelled && !request.predicting) {
    throw BadInput(
        "{}: the backend cifar10 has no mean or std files. Use mean_value and std_value, or make "
        "kvfiles with `lionet convert`.",
        request.path.string());
  }
  if (const Shape shape = RecordShape(request.layer.store_conf());
      shape != kCifarShape && shape != Shape{kPixels}) {
    throw BadInput("{}: each record is {}, but the shape of layer '{}' is {}. Change the shape.",
                   request.path.string(), ToString(kCifarShape), request.layer.name(),
                   ToString(shape));
  }
  return std::make_unique<CifarDataset>(request.path);
}

void InferCifar(const ReaderRequest& request, Schema& schema) {
  OfferShape(request, kCifarShape, schema.store);
}

const ReaderTraits kTraits = {.name_parts = {"_batch", "cifar-10"},
                              .folder_with = "data_batch_1.bin",
                              .quick = true,
                              .side_by_side = true,
                              .shuffles = true,
                              .byte_pixels = true,
                              .infer = InferCifar};
const Registration<Reader> kCifar({"cifar10"}, {OpenCifar, kTraits});

}  // namespace
}  // namespace lionet
