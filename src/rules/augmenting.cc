// Rules on `augment_conf`: each setting must have something to act on, and must leave the labels
// true.
#include <algorithm>

#include "base/fail.h"
#include "data/augment/augmenter.h"
#include "data/schema.h"
#include "job/columns.h"
#include "job/losses.h"
#include "job/phases.h"
#include "net/test_views.h"
#include "rules/rule_set.h"

namespace lionet::rules {
namespace {

// Each of these says what is wrong with an input's settings, or "".
std::string ImageFault(const LayerProto& input) {
  const AugmentProto& conf = input.augment_conf();
  if (!augment::ChangesImages(conf) && conf.cutmix() == 0) return "";
  const Shape shape = RecordShape(input.store_conf());
  if (shape.size() != 2 && shape.size() != 3) {
    return fmt::format(
        "all but `mixup` is for images of [channels, height, width], and its `shape` is {}",
        ToString(shape));
  }
  if (input.store_conf().has_window()) return "all but `mixup` is for images, and it is a series";
  if (augment::ChangesColours(conf) && shape.size() == 3 && shape[0] != 1 && shape[0] != 3)
    return fmt::format("colours change only in images of 1 or 3 channels, and it has {}", shape[0]);
  const int64_t side = std::min(shape.back(), shape[shape.size() - 2]);
  for (const auto& [name, size] : {std::pair("shift", conf.shift()), {"cutout", conf.cutout()}}) {
    if (size < side) continue;
    return fmt::format("`{}: {}` could leave nothing of images of {}", name, size, ToString(shape));
  }
  return "";
}

std::string MixFault(const PhaseNet& net, const NetInput& input) {
  const StoreProto& store = input.layer->store_conf();
  const bool has_indices = input.index_limit > 0 || store.has_padding_index() ||
                           IsTextInput(*input.layer) ||
                           std::ranges::any_of(store.facts().feature(), IsEmbedded);
  if (has_indices &&
      (MixesRecords(*input.layer) || augment::ChangesImages(input.layer->augment_conf())))
    return "its records hold indices, of tokens or of embedded categories, which cannot be blended";
  if (MixesRecords(*input.layer) && net.net().inputs.size() > 1)
    return "`mixup` and `cutmix` need a net with one input, which has the labels too";
  return "";
}

std::string ViewFault(const PhaseNet& net, const LayerProto& input) {
  if (!HasTestViews(input.augment_conf())) return "";
  for (const Phase phase : net.plan().phases()) {
    const Layers layers = net.job().Layers(phase);
    if (std::ranges::count(layers, input.name(), &LayerProto::name) > 0) continue;
    if (net.phase() != kTrain) continue;
    return "`test_flip` and `test_shift` act outside training, where the input has another name; "
           "put them there";
  }
  return "";
}

// The settings that move pixels.
std::string MovesOf(const LayerProto& input) {
  const AugmentProto& conf = input.augment_conf();
  return fmt::format("{} {} {} {} {}", static_cast<int>(conf.flip()), conf.flip_vertical(),
                     conf.shift(), conf.rotate(), conf.trivial_augment());
}

}  // namespace

void AugmentingFits(const PhaseNet& net) {
  for (const LayerProto* layer : net.wiring().layers()) {
    if (!layer->has_augment_conf()) continue;
    const auto input = std::ranges::find(net.net().inputs, layer, &NetInput::layer);
    if (input == net.net().inputs.end())
      throw BadInput("{}: `augment_conf` belongs in a kInput, beside `store_conf`", net.At(*layer));
    std::string fault = ViewFault(net, *layer);
    if (fault.empty() && net.phase() == kTrain) fault = MixFault(net, *input);
    if (fault.empty() && net.phase() == kTrain) fault = ImageFault(*layer);
    if (!fault.empty()) throw BadInput("{}: in `augment_conf`, {}", net.At(*layer), fault);
  }
}

// Only `augment_conf` moves the masks of `mask_path`. An image that is a target in an input of its
// own moves alike if that input has the same settings, as all inputs share their draws.
void AugmentingMovesMasks(const PhaseNet& net) {
  for (const Loss& loss : net.losses()) {
    const bool has_masks = loss.takes == kLabelField && HasMasks(loss.target->store_conf());
    const Shape& target = net.Summary(*loss.target).shape;
    if (!has_masks && (!loss.takes.empty() || target.size() < 2 || target.back() == 1)) continue;
    for (const LayerProto* layer : Upstream(net.job(), kTrain, *loss.prediction)) {
      const LayerTraits traits = TraitsOf(*layer);
      if (has_masks && (traits.moves_at_random || traits.crops_at_random)) {
        net.job().RefuseUnlessAllowed(
            kUnpairedInputs,
            fmt::format("{}: its `mirror`, `pad` or `cropsize` would move an image without its "
                        "mask. Give '{}' an `augment_conf` with `flip` and `shift` instead",
                        net.At(*layer), loss.target->name()));
      }
      if (!IsStoreInput(*layer) || layer->store_conf().shape_size() < 2) continue;
      for (const LayerProto* other : net.Inputs(*loss.target)) {
        if (MovesOf(*layer) == MovesOf(*other)) continue;
        net.job().RefuseUnlessAllowed(
            kUnpairedInputs,
            fmt::format("{}: its `augment_conf` moves its images otherwise than their targets in "
                        "'{}'. Read masks by `mask_path`, or give both the same moves",
                        net.At(*layer), other->name()));
      }
    }
  }
}

}  // namespace lionet::rules
