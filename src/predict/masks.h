// Predicted masks as PNG files, each of its image's own size.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "job/job.h"
#include "lionet/predict.h"

namespace lionet {

class MaskWriter {
 public:
  // `output` is a folder, or a .png for a single image. `store` is that of the input whose images
  // or arrays the net reads from `input`, and `facts` are those of its labels.
  MaskWriter(std::filesystem::path output, std::filesystem::path input, bool reads_images,
             const StoreProto& store, DataFactsProto facts);

  // From probabilities [classes, H, W], or [1, H, W] for the second of two classes. It replaces
  // only a mask that Lionet wrote before.
  void Write(const Prediction& one);

 private:
  std::filesystem::path PathOf(const Prediction& one) const;

  std::filesystem::path output_;
  std::filesystem::path input_;
  bool reads_images_;
  StoreProto store_;
  DataFactsProto facts_;
  std::map<std::filesystem::path, std::string> sources_;  // Of the files that it has written.
};

}  // namespace lionet
