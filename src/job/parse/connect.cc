#include "job/parse/connect.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <set>

#include "base/fail.h"
#include "job/excerpt.h"
#include "job/limits.h"
#include "job/phases.h"
#include "job/setting.h"
#include "job/singa/upgrade.h"

namespace lionet {
namespace {

constexpr std::array<Phase, 3> kPhases = {kTrain, kVal, kTest};
constexpr int kNoLayer = -1;
constexpr const char* kNothing = "$nothing";  // The source where a phase has none that fits.

using Names = std::vector<std::string>;

// The layer as it will be. Its default name, and any --set, still go by the type that it has.
LayerProto Upgraded(LayerProto layer) {
  layer.set_type(singa::OwnType(layer.type()));
  return layer;
}

bool GivesLabels(const LayerProto& layer) { return TraitsOf(layer).role == Role::kLabels; }

// "relu" for kReLU.
std::string TypeWord(const LayerProto& layer) {
  std::string word = layer.has_user_type() ? Excerpt(layer.user_type())
                                           : std::string(LayerType_Name(layer.type())).substr(1);
  for (char& letter : word) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return word;
}

void Inherit(const LayerProto& heading, LayerProto& layer) {
  if (layer.include_size() + layer.exclude_size() == 0) {
    // As sets, so that a long list is not copied into every layer.
    for (const int phase : std::set(heading.include().begin(), heading.include().end())) {
      layer.add_include(static_cast<Phase>(phase));
    }
    for (const int phase : std::set(heading.exclude().begin(), heading.exclude().end())) {
      layer.add_exclude(static_cast<Phase>(phase));
    }
  }
  if (heading.has_frozen() && !layer.has_frozen()) layer.set_frozen(heading.frozen());
  if (heading.has_partition_dim() && !layer.has_partition_dim()) {
    layer.set_partition_dim(heading.partition_dim());
  }
  if (heading.has_unroll_len() && !layer.has_unroll_len()) {
    layer.set_unroll_len(heading.unroll_len());
  }
}

class Connector {
 public:
  Connector(const std::vector<Written>& written, const std::vector<Expansion::Use>& uses,
            const Locate& where)
      : where_(where), scopes_(uses.size()) {
    for (size_t use = 0; use < uses.size(); ++use) scopes_[use].parent = uses[use].parent;
    for (const Written& entry : written) entry.is_heading ? Open(entry) : Add(entry);
    NameTheRest();
    for (const Phase phase : kPhases) FollowChain(phase);
  }

  std::vector<Connected> Run() {
    std::vector<Connected> connected;
    connected.reserve(layers_.size());
    for (int index = 0; index < std::ssize(layers_); ++index) connected.push_back(Wire(index));
    return connected;
  }

 private:
  struct Scope {
    int parent = kNoUse;
    const LayerProto* heading = &LayerProto::default_instance();
    std::string prefix;  // "layer1.0."
    int first = 0;       // Its layers, up to `end`.
    int end = 0;
  };

  struct Chain {
    std::vector<int> before;  // For each position, the last layer before it that passes values on.
    int input = kNoLayer;     // The first.
    int labels = kNoLayer;    // The last that gives labels.
  };

  std::string Prefix(int use) const { return use == kNoUse ? "" : scopes_[use].prefix; }

  std::string Inside(int use, const std::string& name, const LayerProto& owner) const {
    std::string full = Prefix(use) + name;
    if (use != kNoUse && full.size() > kMaxNameBytes) {
      throw BadInput("{}: the name '{}' is past the limit of {} bytes", where_(owner),
                     Excerpt(full, 40), kMaxNameBytes);
    }
    return full;
  }

  void Open(const Written& entry) {
    Scope& scope = scopes_[entry.use];
    LayerProto& heading = *entry.layer;
    if (heading.srclayers_size() > 1) {
      throw BadInput("{}: a use has one source; pass the names of others as arguments",
                     where_(heading));
    }
    if (scope.parent != kNoUse) Inherit(*scopes_[scope.parent].heading, heading);
    scope.heading = &heading;
    scope.first = scope.end = static_cast<int>(layers_.size());
    scope.prefix = Prefix(scope.parent);
    if (heading.name().empty()) return;
    Inside(entry.use, heading.name(), heading);
    named_uses_.emplace(scope.prefix + heading.name(), entry.use);
    scope.prefix += heading.name() + ".";
  }

  void Add(const Written& entry) {
    LayerProto& layer = *entry.layer;
    layers_.push_back(entry);
    for (int use = entry.use; use != kNoUse; use = scopes_[use].parent) {
      scopes_[use].end = static_cast<int>(layers_.size());
    }
    if (entry.use != kNoUse) Inherit(*scopes_[entry.use].heading, layer);
    excludes_ = excludes_ || layer.exclude_size() > 0;
    if (!layer.name().empty()) {
      layer.set_name(Inside(entry.use, layer.name(), layer));
      names_.insert(layer.name());
    }
    for (ParamProto& param : *layer.mutable_param()) {
      if (param.name().empty()) continue;
      param.set_name(Inside(entry.use, param.name(), layer));
      parameters_.insert(param.name());
    }
  }

  void NameTheRest() {
    std::map<std::string, int> counts;
    for (const Written& entry : layers_) {
      if (!entry.layer->name().empty()) continue;
      const std::string word = Prefix(entry.use) + TypeWord(*entry.layer);
      std::string name;
      do {
        const int count = ++counts[word];
        name = count == 1 ? word : word + std::to_string(count);
      } while (named_uses_.contains(name) || !names_.insert(name).second);
      entry.layer->set_name(name);
    }
  }

  void FollowChain(Phase phase) {
    Chain& chain = chains_[phase];
    chain.before = {kNoLayer};
    for (int index = 0; index < std::ssize(layers_); ++index) {
      const LayerProto layer = Upgraded(*layers_[index].layer);
      const bool present = InPhase(layer, phase);
      if (present && IsInput(layer) && chain.input == kNoLayer) chain.input = index;
      if (present && GivesLabels(layer)) chain.labels = index;
      const bool passes_on = present && !GivesLabels(layer) && !ReadsLabels(layer);
      chain.before.push_back(passes_on ? index : chain.before.back());
    }
  }

  std::string NameOf(int index) const {
    return index == kNoLayer ? kNothing : layers_[index].layer->name();
  }

  // What flows into a position inside a use.
  std::string Upstream(int position, int use, Phase phase, int hops) const {
    const int before = chains_.at(phase).before[position];
    for (; use != kNoUse && before < scopes_[use].first; use = scopes_[use].parent) {
      const LayerProto& heading = *scopes_[use].heading;
      if (heading.srclayers_size() == 0) continue;
      if (hops > 2 * kMaxNesting) {
        throw BadInput("{}: the source of this use leads round in a circle", where_(heading));
      }
      return Resolve(heading.srclayers(0), scopes_[use].parent, phase, hops + 1);
    }
    return NameOf(before);
  }

  // A name that is nowhere stays as it is, for validation to refuse.
  std::string Resolve(const std::string& name, int use, Phase phase, int hops) const {
    for (;; use = scopes_[use].parent) {
      if (use != kNoUse && name == fmt::format("{}{}", kInputMark, use)) {
        return Upstream(scopes_[use].first, use, phase, hops);
      }
      std::string full = Prefix(use) + name;
      if (names_.contains(full)) return full;
      if (const auto found = named_uses_.find(full); found != named_uses_.end()) {
        return Upstream(scopes_[found->second].end, found->second, phase, hops);
      }
      if (use == kNoUse) return name;
    }
  }

  // A parameter has a name of its own, or "<layer>.<role>".
  std::string ResolveParameter(const std::string& name, int use) const {
    for (; use != kNoUse; use = scopes_[use].parent) {
      std::string full = Prefix(use) + name;
      if (parameters_.contains(full)) return full;
      if (name.find('.') != std::string::npos && names_.contains(full.substr(0, full.rfind('.')))) {
        return full;
      }
    }
    return name;
  }

  Names Sources(int index, Phase phase) const {
    const LayerProto layer = Upgraded(*layers_[index].layer);
    const int use = layers_[index].use;
    const Chain& chain = chains_.at(phase);
    Names sources;
    for (const std::string& name : layer.srclayers()) {
      sources.push_back(Resolve(name, use, phase, 0));
    }
    if (sources.empty() && !IsInput(layer)) {
      sources = {GivesLabels(layer) ? NameOf(chain.input) : Upstream(index, use, phase, 0)};
    }
    if (sources.size() == 1 && ReadsLabels(layer)) {
      sources.push_back(NameOf(chain.labels == kNoLayer ? chain.input : chain.labels));
    }
    return sources;
  }

  // The layer's phases, grouped by its sources in them. A phase that lacks one of them cannot run
  // as it stands, and goes with the last that can.
  std::vector<std::pair<Names, std::vector<Phase>>> Variants(int index) const {
    std::vector<std::pair<Names, std::vector<Phase>>> variants;
    std::vector<Phase> lacking;
    const auto& listed = layers_[index].layer->srclayers();
    Names known(listed.begin(), listed.end());
    for (const Phase phase : kPhases) {
      if (!InPhase(*layers_[index].layer, phase)) continue;
      Names sources = Sources(index, phase);
      if (std::erase(sources, kNothing) > 0) {
        if (lacking.empty()) known = std::move(sources);
        lacking.push_back(phase);
        continue;
      }
      auto same = std::ranges::find(variants, sources, [](const auto& one) { return one.first; });
      if (same == variants.end()) same = variants.insert(same, {sources, {}});
      same->second.push_back(phase);
    }
    if (variants.empty()) return {{known, lacking}};
    variants.back().second.insert(variants.back().second.end(), lacking.begin(), lacking.end());
    return variants;
  }

  void Narrow(LayerProto& layer, const std::vector<Phase>& phases) const {
    layer.clear_include();
    layer.clear_exclude();
    for (const Phase phase : kPhases) {
      const bool wanted = std::ranges::count(phases, phase) > 0;
      if (wanted && !excludes_) layer.add_include(phase);
      if (!wanted && excludes_) layer.add_exclude(phase);
    }
  }

  Connected Wire(int index) {
    LayerProto& layer = *layers_[index].layer;
    for (ParamProto& param : *layer.mutable_param()) {
      if (param.share_from().empty()) continue;
      param.set_share_from(ResolveParameter(param.share_from(), layers_[index].use));
    }
    const auto variants = Variants(index);
    Connected connected{&layer, std::vector<LayerProto>(variants.size() - 1, layer)};
    for (size_t i = 0; i < variants.size(); ++i) {
      LayerProto& variant = i == 0 ? layer : connected.copies[i - 1];
      variant.mutable_srclayers()->Assign(variants[i].first.begin(), variants[i].first.end());
      if (variants.size() > 1) Narrow(variant, variants[i].second);
    }
    return connected;
  }

  const Locate& where_;
  std::vector<Scope> scopes_;  // By use.
  std::vector<Written> layers_;
  std::set<std::string> names_;
  std::set<std::string> parameters_;
  std::map<std::string, int> named_uses_;
  std::map<Phase, Chain> chains_;
  bool excludes_ = false;  // Whether the net chooses phases by `exclude`.
};

// 0 if the input does not say.
int OutputCount(const LayerProto& loss, const StoreProto& store) {
  const Meaning meaning = TraitsOf(loss).meaning;
  if (TargetSize(store) > 0 && meaning != Meaning::kClassScores) return TargetSize(store);
  const int classes = store.facts().class_name_size();
  return meaning == Meaning::kYesScores && classes == 2 ? 1 : classes;
}

}  // namespace

std::vector<Connected> Connect(const std::vector<Written>& written,
                               const std::vector<Expansion::Use>& uses, const Locate& where) {
  return Connector(written, uses, where).Run();
}

void SizeOutputs(NetProto& net) {
  std::map<std::string, const StoreProto*> stores;
  for (const LayerProto& layer : net.layer()) {
    if (IsStoreInput(layer) && (InPhase(layer, kTrain) || !stores.contains(layer.name()))) {
      stores[layer.name()] = &layer.store_conf();
    }
  }
  std::map<std::string, int> counts;
  for (const LayerProto& loss : net.layer()) {
    if (!ReadsLabels(loss) || loss.srclayers_size() != 2) continue;
    const auto store = stores.find(loss.srclayers(1));
    const int count = store == stores.end() ? 0 : OutputCount(loss, *store->second);
    if (count > 0) counts.emplace(loss.srclayers(0), count);
  }
  for (LayerProto& layer : *net.mutable_layer()) {
    const auto count = counts.find(layer.name());
    if (count == counts.end() || !TraitsOf(layer).data_may_size) continue;
    const Setting size(layer, TraitsOf(layer).required);
    if (size.IsGiven(layer)) continue;
    auto* settings = LayerProto::GetReflection()->MutableMessage(&layer, size.block);
    settings->GetReflection()->SetInt32(settings, size.field, count->second);
  }
}

}  // namespace lionet
