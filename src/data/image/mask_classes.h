// Which class each number or colour of a mask stands for, and the way back.
#pragma once

#include <map>
#include <set>
#include <string>

#include "data/image/mask.h"
#include "lionet/input.pb.h"

namespace lionet {

// In a picture of labels, what stands for kIgnoredLabel.
inline constexpr uint16_t kIgnoredPixel = 0xFFFF;

// Finds the classes of the training masks.
class MaskClassFinder {
 public:
  // In any order.
  void Add(const Mask& mask);
  // Sets `mask_class`, `mask_ignored` and any names that the facts lack. Returns a note on what it
  // took for granted, or "". `where` starts any message.
  std::string Conclude(const std::string& where, StoreProto& store) const;

 private:
  bool GoesByColour() const;
  bool IgnoresWhite(const std::set<int32_t>& values) const;

  std::set<int32_t> levels_;                     // Of grey masks.
  std::set<int32_t> colours_;                    // Of masks in colour.
  std::map<int32_t, std::set<int32_t>> places_;  // The colours that palettes give each place.
  bool has_1_and_255_ = false;                   // In one mask.
};

// A mask as 1 channel of 16-bit labels. Throws, naming no file, on a pixel of no class.
Image LabelsOf(const Mask& mask, const StoreProto& store);

// A PNG file of such labels, which shows each class as the training masks did.
std::string EncodeMask(const Image& labels, const DataFactsProto& facts);

// To show a class in, as 0xRRGGBB: that of the masks, or else one that differs from the others'.
uint32_t ClassColour(const DataFactsProto& facts, int label);

}  // namespace lionet
