#include "data/augment/augmenter.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/fail.h"
#include "data/augment/colours.h"
#include "data/schema.h"
#include "job/phases.h"

namespace lionet::augment {
namespace {

// Each choice has a draw of its own, so one setting does not change the others' choices.
enum Choice : uint64_t {
  kFlip,
  kFlipVertical,
  kShiftAcross,
  kShiftDown,
  kAngle,
  kBrightness,
  kContrast,
  kSaturation,
  kHue,
  kTrivial,
  kCutoutAcross,
  kCutoutDown,
};

int Below(RandomStream draws, Choice choice, int count) {
  return static_cast<int>(draws.Bits(choice) % static_cast<uint64_t>(count));
}

// Uniform on [-most, most).
float Around(RandomStream draws, Choice choice, float most) {
  return most * (2 * draws.Uniform(choice) - 1);
}

// Müller and Hutter's TrivialAugment (2021), with its "wide" ranges.
class TrivialChange {
 public:
  explicit TrivialChange(RandomStream draws) {
    const uint64_t bits = draws.Bits(kTrivial);
    kind_ = static_cast<Kind>(bits % kKinds);
    strength_ = static_cast<float>(bits / kKinds % kStrengths) / (kStrengths - 1);
    signed_ = bits >> 63 == 0 ? strength_ : -strength_;
  }

  Warp Move(PlaneSize size) const {
    const auto shift = [&](int side) {
      return std::trunc(signed_ * static_cast<float>(std::min(side, kMostShift)));
    };
    switch (kind_) {
      case kShearAcross:
        return {.xy = kMostChange * signed_};
      case kShearDown:
        return {.yx = kMostChange * signed_};
      case kMoveAcross:
        return {.dx = shift(size.width)};
      case kMoveDown:
        return {.dy = shift(size.height)};
      case kTurn:
        return Warp::Turn(kMostDegrees * signed_);
      default:
        return {};
    }
  }

  void Recolour(const Planes& image) const {
    const float factor = 1 + kMostChange * signed_;
    switch (kind_) {
      case kBrighten:
        return ScaleBrightness(image, factor);
      case kSaturate:
        return ScaleSaturation(image, factor);
      case kAddContrast:
        return ScaleContrast(image, factor);
      case kSharpen:
        return ScaleSharpness(image, factor);
      case kPosterize:
        return Posterize(image, 8 - static_cast<int>(std::lround(kMostLostBits * strength_)));
      case kSolarize:
        return Solarize(image, 1 - strength_);
      case kAutoContrast:
        return AutoContrast(image);
      case kEqualize:
        return Equalize(image);
      default:
        return;
    }
  }

 private:
  enum Kind {
    kNothing,
    kShearAcross,
    kShearDown,
    kMoveAcross,
    kMoveDown,
    kTurn,
    kBrighten,
    kSaturate,
    kAddContrast,
    kSharpen,
    kPosterize,
    kSolarize,
    kAutoContrast,
    kEqualize,
    kKinds
  };
  static constexpr int kStrengths = 31;
  static constexpr int kMostShift = 32;
  static constexpr float kMostChange = 0.99F;
  static constexpr float kMostDegrees = 135;
  static constexpr float kMostLostBits = 6;

  Kind kind_;
  float strength_;  // From 0 to 1.
  float signed_;
};

// From records that are spread over the data, so every worker finds the same.
float FindWhite(const LayerProto& input, const Dataset& dataset) {
  constexpr int64_t kSamples = 64;
  constexpr float kByteWhite = 255;
  const AugmentProto& conf = input.augment_conf();
  if (!ChangesColours(conf)) return kByteWhite;
  const float limit = conf.has_white() ? conf.white() : kByteWhite;
  std::vector<float> values(ElementCount(RecordShape(input.store_conf())));
  float greatest = 0;
  for (int64_t i = 0, count = std::min(kSamples, dataset.size()); i < count; ++i) {
    dataset.Read(i * dataset.size() / count, values);
    const auto [least, most] = std::ranges::minmax(values);
    if (least < 0 || most > limit) {
      throw BadInput(
          "{}: `augment_conf` changes colours from black at 0 to white at {}, but an image has "
          "{}. {}",
          input.store_conf().path(), limit, least < 0 ? least : most,
          least < 0 ? "Store the plain pixels, and scale them by `mean_value` and `std_value`"
                    : "Give the greatest value as `white`");
    }
    greatest = std::max(greatest, most);
  }
  return conf.has_white() || greatest > 1 ? limit : 1;
}

}  // namespace

bool Moves(const AugmentProto& conf) {
  return conf.flip() != AugmentProto::NEVER || conf.flip_vertical() || conf.shift() > 0 ||
         conf.rotate() > 0 || conf.trivial_augment();
}

bool ChangesColours(const AugmentProto& conf) {
  return conf.brightness() > 0 || conf.contrast() > 0 || conf.saturation() > 0 || conf.hue() > 0 ||
         conf.trivial_augment();
}

bool ChangesImages(const AugmentProto& conf) {
  return Moves(conf) || ChangesColours(conf) || conf.cutout() > 0;
}

Augmenter::Augmenter(const LayerProto& input, const Dataset& dataset, RandomStream random)
    : conf_(input.augment_conf()),
      size_(RecordShape(input.store_conf())),
      has_masks_(HasMasks(input.store_conf())),
      records_(dataset.size()),
      white_(FindWhite(input, dataset)),
      by_position_(random.Fork("position")),
      by_record_(random.Fork("record")) {}

void Augmenter::Apply(int64_t position, int64_t index, const RecordBuffer& record) const {
  const Planes image{record.Floats(kValuesField), size_, white_};
  const std::span<int32_t> mask = has_masks_ ? record.Integers(kLabelField) : std::span<int32_t>();
  if (image.values.empty() && mask.empty()) return;
  const RandomStream draws = by_position_.Fork(position);
  const Warp warp = DrawWarp(position, index, draws);
  if (!mask.empty()) WarpMask(warp, size_, mask);
  if (image.values.empty()) return;
  WarpImage(warp, conf_.reflect(), image);
  Jitter(draws, image);
  if (conf_.trivial_augment()) TrivialChange(draws).Recolour(image);
  if (conf_.cutout() > 0) CutOut(draws, image);
}

Warp Augmenter::DrawWarp(int64_t position, int64_t index, RandomStream draws) const {
  Warp warp;
  if (conf_.flip() == AugmentProto::RANDOM && Below(draws, kFlip, 2) == 1) warp.xx = -1;
  if (conf_.flip() == AugmentProto::ALTERNATE) {
    const auto epoch = static_cast<uint64_t>(position / records_);
    if ((by_record_.Bits(index) + epoch) % 2 == 1) warp.xx = -1;
  }
  if (conf_.flip_vertical() && Below(draws, kFlipVertical, 2) == 1) warp.yy = -1;
  if (const int most = conf_.shift(); most > 0) {
    warp.dx = static_cast<float>(Below(draws, kShiftAcross, 2 * most + 1) - most);
    warp.dy = static_cast<float>(Below(draws, kShiftDown, 2 * most + 1) - most);
  }
  if (conf_.rotate() > 0) warp = warp.Then(Warp::Turn(Around(draws, kAngle, conf_.rotate())));
  return conf_.trivial_augment() ? warp.Then(TrivialChange(draws).Move(size_)) : warp;
}

void Augmenter::Jitter(RandomStream draws, const Planes& image) const {
  const auto scale = [&](auto change, Choice choice, float most) {
    const float least = std::max(0.0F, 1 - most);
    if (most > 0) change(image, least + (1 + most - least) * draws.Uniform(choice));
  };
  scale(ScaleBrightness, kBrightness, conf_.brightness());
  scale(ScaleContrast, kContrast, conf_.contrast());
  scale(ScaleSaturation, kSaturation, conf_.saturation());
  if (conf_.hue() > 0) TurnHue(image, Around(draws, kHue, conf_.hue()));
}

void Augmenter::CutOut(RandomStream draws, const Planes& image) const {
  const int side = conf_.cutout();
  const int64_t left = Below(draws, kCutoutAcross, size_.width - side + 1);
  const int64_t top = Below(draws, kCutoutDown, size_.height - side + 1);
  for (int64_t channel = 0; channel < image.channels(); ++channel) {
    const float mean = Mean(image[channel]);
    for (int64_t y = top; y < top + side; ++y)
      std::fill_n(&image[channel][y * size_.width + left], side, mean);
  }
}

}  // namespace lionet::augment
