// The random changes that an input's `augment_conf` makes to each training image and its mask.
#pragma once

#include <cstdint>

#include "data/augment/planes.h"
#include "data/augment/warp.h"
#include "lionet/layer.pb.h"
#include "lionet/random.h"
#include "lionet/reader.h"

namespace lionet::augment {

// Whether the settings move pixels, and whether they change colours.
bool Moves(const AugmentProto& conf);
bool ChangesColours(const AugmentProto& conf);
// Whether they change single images in any way.
bool ChangesImages(const AugmentProto& conf);

class Augmenter {
 public:
  // Throws if colours are to change, and the data does not tell what white is.
  Augmenter(const LayerProto& input, const Dataset& dataset, RandomStream random);

  // Changes the values and the mask of record `index`, whichever of them `record` has. Its
  // `position` in the stream of records decides all draws.
  void Apply(int64_t position, int64_t index, const RecordBuffer& record) const;

 private:
  Warp DrawWarp(int64_t position, int64_t index, RandomStream draws) const;
  void Jitter(RandomStream draws, const Planes& image) const;
  void CutOut(RandomStream draws, const Planes& image) const;

  const AugmentProto& conf_;
  PlaneSize size_;
  bool has_masks_;
  int64_t records_;
  float white_;
  RandomStream by_position_;
  RandomStream by_record_;
};

}  // namespace lionet::augment
