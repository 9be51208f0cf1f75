#include "data/image/mask_classes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>

#include "base/fail.h"
#include "base/text.h"
#include "data/image/png_writer.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

constexpr int32_t kWhiteLevel = 255;
constexpr int32_t kGreyStep = 0x010101;

std::string NameOf(const MaskClassProto& shown) {
  return shown.has_value() ? std::to_string(shown.value()) : fmt::format("#{:06x}", shown.colour());
}

std::string NamesOf(const google::protobuf::RepeatedPtrField<MaskClassProto>& classes) {
  std::vector<std::string> names;
  for (const MaskClassProto& shown : classes) names.push_back(NameOf(shown));
  return Excerpt(Join(names));
}

// Whether they count classes, as 0, 1, 4 do, and are not greys that were spread out to be seen.
bool AreClassNumbers(const std::set<int32_t>& values) {
  constexpr int64_t kFewClasses = 32;
  return !values.empty() && *values.rbegin() < std::max(kFewClasses, 2 * std::ssize(values));
}

std::set<int32_t> FromZeroUpTo(int32_t end) {
  std::set<int32_t> values;
  for (int32_t value = 0; value < end; ++value) values.insert(value);
  return values;
}

class LabelFinder {
 public:
  explicit LabelFinder(const StoreProto& store) {
    const DataFactsProto& facts = store.facts();
    for (int label = 0; label < facts.mask_class_size(); ++label)
      Add(facts.mask_class(label), label);
    is_black_and_white_ = by_value_ == std::map<int32_t, uint16_t>{{0, 0}, {kWhiteLevel, 1}};
    if (facts.has_mask_ignored()) Add(facts.mask_ignored(), kIgnoredPixel);
    if (store.has_ignore_label()) {
      (by_value_.empty() ? by_colour_ : by_value_)[store.ignore_label()] = kIgnoredPixel;
    }
  }

  // A palette's places count, unless they were put in another order, which their colours show.
  std::optional<uint16_t> Find(const Mask& mask, int32_t code) const {
    if (mask.kind == Mask::kColour) return In(by_colour_, code);
    const int32_t colour = mask.kind == Mask::kPalette ? mask.palette[code]
                           : code <= kWhiteLevel       ? code * kGreyStep
                                                       : -1;
    if (by_value_.empty()) return In(by_colour_, colour);
    const auto own = colours_.find(code);
    if (mask.kind == Mask::kPalette && own != colours_.end() && own->second != colour &&
        IsInKnownColours(mask)) {
      return In(by_colour_, colour);
    }
    // Black and white is also saved as 0 and 1.
    if (is_black_and_white_ && code == 1 && mask.distinct.back() == 1) return 1;
    return In(by_value_, code);
  }

 private:
  static std::optional<uint16_t> In(const std::map<int32_t, uint16_t>& labels, int32_t key) {
    const auto found = labels.find(key);
    return found == labels.end() ? std::nullopt : std::optional(found->second);
  }

  void Add(const MaskClassProto& shown, int label) {
    const auto number = static_cast<uint16_t>(label);
    if (shown.has_value()) by_value_.emplace(shown.value(), number);
    if (shown.has_colour()) by_colour_.emplace(shown.colour(), number);
    if (shown.has_value() && shown.has_colour()) colours_.emplace(shown.value(), shown.colour());
  }

  bool IsInKnownColours(const Mask& mask) const {
    return std::ranges::all_of(
        mask.distinct, [&](int32_t place) { return by_colour_.contains(mask.palette[place]); });
  }

  std::map<int32_t, uint16_t> by_value_;
  std::map<int32_t, uint16_t> by_colour_;
  std::map<int32_t, int32_t> colours_;  // By value.
  bool is_black_and_white_;
};

}  // namespace

void MaskClassFinder::Add(const Mask& mask) {
  for (const int32_t code : mask.distinct) {
    if (mask.kind == Mask::kPalette) {
      places_[code].insert(mask.palette[code]);
    } else {
      (mask.kind == Mask::kGrey ? levels_ : colours_).insert(code);
    }
  }
  has_1_and_255_ |= std::ranges::binary_search(mask.distinct, 1) &&
                    std::ranges::binary_search(mask.distinct, kWhiteLevel);
}

// A program that packs a picture gives each file a palette of its own.
bool MaskClassFinder::GoesByColour() const {
  return !colours_.empty() ||
         std::ranges::any_of(places_, [](const auto& place) { return place.second.size() > 1; });
}

// As in Pascal VOC and Cityscapes, beside the numbers of two or more classes.
bool MaskClassFinder::IgnoresWhite(const std::set<int32_t>& values) const {
  std::set<int32_t> others = values;
  return others.erase(kWhiteLevel) > 0 && others.size() >= 2 && *others.rbegin() < kWhiteLevel &&
         (places_.contains(kWhiteLevel) || AreClassNumbers(others));
}

std::string MaskClassFinder::Conclude(const std::string& where, StoreProto& store) const {
  const bool by_colour = GoesByColour();
  std::set<int32_t> codes = colours_;
  for (const int32_t level : levels_) codes.insert(by_colour ? (level & 0xFF) * kGreyStep : level);
  for (const auto& [place, colours] : places_) {
    by_colour ? codes.insert(colours.begin(), colours.end()) : void(codes.insert(place));
  }
  const auto shown = [&](int32_t code) {
    MaskClassProto proto;
    by_colour ? proto.set_colour(code) : proto.set_value(code);
    if (!by_colour && places_.contains(code)) proto.set_colour(*places_.at(code).begin());
    return proto;
  };
  DataFactsProto& facts = *store.mutable_facts();
  const int names = facts.class_name_size();
  std::string note;
  std::optional<int32_t> ignored;
  if (store.has_ignore_label()) {
    ignored = store.ignore_label();
  } else if (codes == std::set{0, 1, kWhiteLevel} && !has_1_and_255_ && names != 3) {
    codes.erase(1);  // Some masks have 1 for white.
  } else if (!by_colour && IgnoresWhite(codes) && names != std::ssize(codes) &&
             std::ranges::count(store.mask_value(), kWhiteLevel) == 0) {
    ignored = kWhiteLevel;
    note = fmt::format(
        "{}: pixels of 255 are ignored; to make them a class, list each `mask_value`", where);
  }
  if (ignored) {
    *facts.mutable_mask_ignored() = shown(*ignored);
    codes.erase(*ignored);
  }
  if (store.mask_value().empty() && codes.size() < 2) {
    throw BadInput("{}: all pixels of the masks are of one class, which leaves nothing to learn",
                   where);
  }
  if (codes.size() >= kIgnoredPixel) throw BadInput("{}: the masks have too many classes", where);
  // Numbers from 0 are the labels themselves, even if the masks lack some.
  if (!by_colour && !codes.empty() && names != std::ssize(codes)) {
    if (*codes.rbegin() < names) codes = FromZeroUpTo(names);
    if (names == 0 && codes.contains(0) && AreClassNumbers(codes)) {
      codes = FromZeroUpTo(*codes.rbegin() + 1);
    }
  }
  for (const int32_t code : store.mask_value()) *facts.add_mask_class() = shown(code);
  for (const int32_t code : store.mask_value().empty() ? codes : std::set<int32_t>()) {
    *facts.add_mask_class() = shown(code);
  }
  if (names > 0 && names != facts.mask_class_size()) {
    throw BadInput(
        "{}: the job names {} classes, and the masks have {}: {}. List each `mask_value`", where,
        names, facts.mask_class_size(), NamesOf(facts.mask_class()));
  }
  for (int label = names; label < facts.mask_class_size(); ++label) {
    facts.add_class_name(NameOf(facts.mask_class(label)));
  }
  return note;
}

Image LabelsOf(const Mask& mask, const StoreProto& store) {
  const LabelFinder finder(store);
  std::map<int32_t, uint16_t> labels;
  for (const int32_t code : mask.distinct) {
    if (const std::optional<uint16_t> label = finder.Find(mask, code)) {
      labels[code] = *label;
      continue;
    }
    MaskClassProto shown;
    mask.kind == Mask::kColour ? shown.set_colour(code) : shown.set_value(code);
    throw BadInput(
        "it has pixels of {}, which is none of the classes ({}). Correct them, or name that value "
        "as `ignore_label`",
        NameOf(shown), NamesOf(store.facts().mask_class()));
  }
  std::vector<uint16_t> pixels(mask.codes.size());
  auto known = labels.begin();
  for (size_t i = 0; i < pixels.size(); ++i) {
    if (mask.codes[i] != known->first) known = labels.find(mask.codes[i]);
    pixels[i] = known->second;
  }
  return {mask.width, mask.height, 1, std::move(pixels)};
}

std::string EncodeMask(const Image& labels, const DataFactsProto& facts) {
  const auto& pixels = std::get<std::vector<uint16_t>>(labels.pixels);
  std::vector<MaskClassProto> classes(facts.mask_class().begin(), facts.mask_class().end());
  // Where the masks ignored nothing, a pixel without an answer is as the first class.
  classes.push_back(facts.has_mask_ignored() ? facts.mask_ignored() : classes.front());
  const auto shown = [&](uint16_t label) -> const MaskClassProto& {
    return classes[std::min<size_t>(label, classes.size() - 1)];
  };
  Image image = {labels.width, labels.height, 1, {}};
  if (!classes.front().has_value()) {
    image.channels = 3;
    auto& bytes = image.pixels.emplace<std::vector<uint8_t>>();
    for (const uint16_t label : pixels) {
      for (const int shift : {16, 8, 0}) bytes.push_back(shown(label).colour() >> shift & 0xFF);
    }
    return EncodePng(image);
  }
  const auto fill = [&](auto& samples) {
    for (const uint16_t label : pixels) samples.push_back(shown(label).value());
  };
  if (std::ranges::max(classes, {}, &MaskClassProto::value).value() > kWhiteLevel) {
    fill(image.pixels.emplace<std::vector<uint16_t>>());
    return EncodePng(image);
  }
  fill(image.pixels.emplace<std::vector<uint8_t>>());
  if (std::ranges::none_of(classes, &MaskClassProto::has_colour)) return EncodePng(image);
  std::vector<uint32_t> palette(kWhiteLevel + 1);
  for (int label = facts.mask_class_size(); label >= 0; --label) {
    palette[classes[label].value() & 0xFF] =
        classes[label].has_colour() ? classes[label].colour() : ClassColour(facts, label);
  }
  return EncodePng(image, palette);
}

uint32_t ClassColour(const DataFactsProto& facts, int label) {
  if (label >= 0 && label < facts.mask_class_size() && facts.mask_class(label).has_colour()) {
    return facts.mask_class(label).colour();
  }
  if (label <= 0) return label == 0 ? 0 : 0xFFFFFF;
  // Steps of the golden angle round the circle of hues keep neighbours far apart.
  const double hue = 2 * std::numbers::pi * std::numbers::phi * (label - 1);
  uint32_t colour = 0;
  for (int channel = 0; channel < 3; ++channel) {
    const double wave = std::cos(hue - 2 * std::numbers::pi * channel / 3);
    colour = colour << 8 | static_cast<uint32_t>(std::lround(150 + 100 * wave));
  }
  return colour;
}

}  // namespace lionet
