// Image files as records, with any masks. A folder and a table differ only in how they list them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "data/image/image_cut.h"
#include "data/image/listing.h"
#include "lionet/reader.h"

namespace lionet {

struct ImageFiles {
  std::filesystem::path root;  // Where the images' names start from.
  std::vector<ImageFile> images;
  std::vector<std::filesystem::path> masks{};  // One for each image, or none.

  // Finds each image's mask under the layer's `mask_path`, and throws if one has none.
  void PairWithMasks(const ReaderRequest& request, std::vector<std::string>* notes);
  // Drops those that the facts list as skipped. Returns the former places of the others.
  std::vector<int64_t> LeaveOut(const DataFactsProto& facts);
};

// Whether the request reads masks, which new data has none of.
bool ReadsMasks(const ReaderRequest& request);

// The store's settings for an ImageCutter. An image with a mask is by default kept whole.
StoreProto CutSettings(StoreProto store);

// Whether schema inference decodes every file, so that none can stop the job later.
bool IsCheckedWhole(const ReaderRequest& request, const std::vector<ImageFile>& images);

// Finds the shape, the corrupt files, and the masks' classes.
void InferImages(const ReaderRequest& request, const ImageFiles& files, Schema& schema);

// It has the values and, with masks, the labels.
class ImageSet : public Dataset {
 public:
  ImageSet(const ReaderRequest& request, ImageFiles files, bool streams);

  int64_t size() const override { return std::ssize(files_.images); }
  void ReadRecord(int64_t index, std::optional<RandomStream> random,
                  const RecordBuffer& record) const override;
  std::string Where(int64_t index) const override {
    return (files_.root / files_.images[static_cast<size_t>(index)].name).string();
  }
  int threads() const override;
  bool streams() const override { return streams_; }
  uint64_t Fingerprint() const override;

 private:
  const StoreProto store_;
  ImageCutter cutter_;
  ImageFiles files_;
  bool streams_;
};

}  // namespace lionet
