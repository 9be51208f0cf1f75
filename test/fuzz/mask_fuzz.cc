// A mask, through its classes and back into a file, which must give the same labels.
// Instruments: src/data/image/mask.cc src/data/image/mask_classes.cc src/data/image/png.cc
#include <cstdlib>

#include "data/image/mask_classes.h"
#include "data/image/png_writer.h"
#include "fuzz/fuzz.h"

namespace lionet {
namespace {

Mask Decoded(std::string_view bytes) {
  constexpr int64_t kMostPixels = 1 << 18;
  return DecodeMask({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()}, kMostPixels);
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  const std::vector<uint8_t> samples = {0, 0, 1, 2, 255, 2, 0, 0, 64, 128, 191, 255};
  std::vector<uint32_t> palette(256, 0x800000);
  palette[1] = 0x008000;
  return {EncodePng({4, 3, 1, samples}), EncodePng({4, 3, 1, samples}, palette),
          EncodePng({2, 2, 3, samples}), EncodePng({2, 1, 1, std::vector<uint16_t>{0, 300}})};
}

void Fuzz(std::string_view bytes) {
  const Mask mask = Decoded(bytes);
  MaskClassFinder classes;
  classes.Add(mask);
  StoreProto store;
  classes.Conclude("masks", store);
  const Image labels = LabelsOf(mask, store);
  if (LabelsOf(Decoded(EncodeMask(labels, store.facts())), store).pixels != labels.pixels) {
    std::abort();
  }
}

}  // namespace lionet
