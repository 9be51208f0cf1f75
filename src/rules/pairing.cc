// Rules on inputs that are read side by side: record i of one must belong to record i of the other.
#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/image/pairs.h"
#include "job/phases.h"
#include "rules/input_files.h"
#include "rules/rule_set.h"

namespace lionet::rules {
namespace {

std::vector<std::string> FileKeys(const Dataset& folder) {
  std::vector<std::string> names(folder.size());
  for (int64_t i = 0; i < folder.size(); ++i) names[i] = folder.Where(i);
  return DistinctParts(std::move(names));
}

// Each of these says why the records will not be paired, and the cure, or "".
std::string OrderFault(const LayerProto& one, const LayerProto& other, Phase phase) {
  const StoreProto& a = one.store_conf();
  const StoreProto& b = other.store_conf();
  const char* setting = nullptr;
  if (a.hold_out() != b.hold_out()) setting = "hold_out";
  if (a.test_hold_out() != b.test_hold_out()) setting = "test_hold_out";
  if (a.random_skip() != b.random_skip()) setting = "random_skip";
  if (Shuffles(one, phase) != Shuffles(other, phase)) setting = "shuffle";
  return setting ? fmt::format("they differ in `{}`. Give both the same", setting) : "";
}

std::string DataFault(const PhaseNet& net, const LayerProto& one, const LayerProto& other) {
  const std::unique_ptr<Dataset> a = OpenIfAtHand(net.job(), one, net.phase());
  const std::unique_ptr<Dataset> b = a ? OpenIfAtHand(net.job(), other, net.phase()) : nullptr;
  if (!b) return "";
  if (a->size() != b->size()) {
    return fmt::format("they have {} and {} in {}. Give both the same number, in the same order",
                       a->size(), Counted(b->size(), "record"), Phase_Name(net.phase()));
  }
  if (!TraitsOf(net.job(), one).images || !TraitsOf(net.job(), other).images) return "";
  const std::vector<std::string> a_keys = FileKeys(*a);
  const std::vector<std::string> b_keys = FileKeys(*b);
  const auto stem = [](const std::filesystem::path& path) { return path.stem(); };
  for (int64_t i = 0; i < a->size(); ++i) {
    if (a_keys[i] == b_keys[i] || stem(a->Where(i)) == stem(b->Where(i))) continue;
    return fmt::format(
        "files are read in the order of their names, which puts {} with {}. Name the files of both "
        "folders alike, with numbers of one width",
        a->Where(i), b->Where(i));
  }
  return "";
}

// Whether a sample has pixels, and not just a number for each channel.
bool IsImage(const Shape& shape) { return shape.size() >= 2 && shape.back() > 1; }

// The layers on the way that shift or flip at random. Each has draws of its own.
Layers Movers(const PhaseNet& net, const LayerProto& end) {
  Layers layers = Upstream(net.job(), kTrain, end);
  std::erase_if(layers, [&](const LayerProto* layer) {
    const LayerTraits traits = TraitsOf(*layer);
    const auto size = [&](const LayerProto& of) { return ElementCount(net.Summary(of).shape); };
    return !traits.moves_at_random &&
           (!traits.crops_at_random || size(*layer) == size(net.Find(layer->srclayers(0))));
  });
  return layers;
}

// The setting by which two folders cut or flip their images differently, or null. Their draws are
// the same.
const char* CutApartBy(const StoreProto& a, const StoreProto& b) {
  if (a.flip() != b.flip()) return "flip";
  if (a.min_crop_area() != b.min_crop_area()) return "min_crop_area";
  if (a.random_crop() != b.random_crop()) return "random_crop";
  if (!a.random_crop() && !a.has_min_crop_area()) return nullptr;
  const auto side = [](const StoreProto& store, int from_end) -> int64_t {
    return store.shape(store.shape_size() - from_end);
  };
  if (side(a, 1) * side(b, 2) != side(a, 2) * side(b, 1)) return "shape";
  if (a.has_min_crop_area()) return nullptr;  // That crop is drawn before any scaling.
  if (a.resize() != b.resize()) return "resize";
  return side(a, 1) != side(b, 1) ? "shape" : nullptr;
}

}  // namespace

// Inputs that lead to one layer give one sample together, unless they are joined along the batch.
void InputsAreInStep(const PhaseNet& net) {
  if (net.net().inputs.size() < 2) return;
  const auto joins_batches = [](const LayerProto* layer) {
    return TraitsOf(*layer).flow == Flow::kJoins && TraitsOf(*layer).axis == 0;
  };
  std::set<std::pair<const LayerProto*, const LayerProto*>> checked;
  for (const LayerProto* layer : net.wiring().layers()) {
    if (layer->srclayers_size() < 2 ||
        std::ranges::any_of(Upstream(net.job(), net.phase(), *layer), joins_batches)) {
      continue;
    }
    Layers inputs = net.Inputs(*layer);
    std::erase_if(inputs,
                  [](const LayerProto* input) { return TraitsOf(*input).role != Role::kInput; });
    for (size_t i = 1; i < inputs.size(); ++i) {
      // Only folders have names to compare, so each goes with the first folder.
      const auto is_like = [&](const LayerProto* input) {
        return BackendOf(net.job(), *input) == BackendOf(net.job(), *inputs[i]);
      };
      const LayerProto* like = *std::ranges::find_if(inputs, is_like);
      const LayerProto& first = like == inputs[i] ? *inputs[0] : *like;
      if (!checked.emplace(&first, inputs[i]).second) continue;
      std::string fault = OrderFault(first, *inputs[i], net.phase());
      if (fault.empty()) fault = DataFault(net, first, *inputs[i]);
      if (fault.empty()) continue;
      net.job().RefuseUnlessAllowed(
          kUnpairedInputs, fmt::format("{}: its records would not be paired with those of '{}': {}",
                                       net.At(*inputs[i]), first.name(), fault));
    }
  }
}

// A target with pixels fits its image only if both are shifted and flipped alike.
void MasksMoveWithImages(const PhaseNet& net) {
  for (const Loss& loss : net.losses()) {
    if (!loss.takes.empty() || !(IsImage(net.Summary(*loss.target).shape) ||
                                 IsImage(net.Summary(*loss.prediction).shape))) {
      continue;
    }
    const Layers of_image = Movers(net, *loss.prediction);
    const Layers of_target = Movers(net, *loss.target);
    for (const LayerProto* mover : Movers(net, *loss.layer)) {
      if (std::ranges::count(of_image, mover) == std::ranges::count(of_target, mover)) continue;
      net.job().RefuseUnlessAllowed(
          kUnpairedInputs,
          fmt::format("{}: its random `mirror`, `pad` or `cropsize` moves only one of the "
                      "prediction '{}' and its target '{}'. Remove them, or pass both through one "
                      "kImagePreprocess, or give two folders the same `flip` and `random_crop`",
                      net.At(*mover), loss.prediction->name(), loss.target->name()));
    }
    for (const LayerProto* image : net.Inputs(*loss.prediction)) {
      for (const LayerProto* mask : net.Inputs(*loss.target)) {
        if (!IsImage(net.Summary(*image).shape)) continue;
        const char* setting = CutApartBy(image->store_conf(), mask->store_conf());
        if (setting == nullptr) continue;
        net.job().RefuseUnlessAllowed(
            kUnpairedInputs,
            fmt::format("{}: it differs from its target '{}' in `{}`, so random crops or flips "
                        "would move an image without its mask. Give two folders the same, or "
                        "neither",
                        net.At(*image), mask->name(), setting));
      }
    }
  }
}

}  // namespace lionet::rules
