#include "formats/caffe_net.h"

#include <algorithm>
#include <memory>

#include "base/fail.h"
#include "base/text.h"
#include "formats/caffe_phase.h"
#include "job/excerpt.h"
#include "job/text_format.h"

namespace lionet {
namespace {

bool InPhase(const caffe::Layer& layer, caffe::Phase phase) {
  const auto meets = [&](const caffe::Rule& rule) {
    return !rule.has_phase() || rule.phase() == phase;
  };
  return layer.include().empty() ? std::ranges::none_of(layer.exclude(), meets)
                                 : std::ranges::any_of(layer.include(), meets);
}

bool HasLoss(const CaffeNet& net) {
  return std::ranges::any_of(
      net.layers, [](const CaffeLayer& layer) { return layer.conf.type() == "SoftmaxWithLoss"; });
}

// A layer that both phases have is written once, and the others with an `include`.
void MergePhases(const std::vector<LayerProto>& train, const std::vector<LayerProto>& test,
                 NetProto& net) {
  std::map<std::string, size_t> trained;
  for (size_t i = 0; i < train.size(); ++i) trained[train[i].name()] = i;
  const auto add = [&](const LayerProto& layer, Phase phase) {
    (*net.add_layer() = layer).add_include(phase);
  };
  size_t next = 0;
  for (const LayerProto& layer : test) {
    const auto namesake = trained.find(layer.name());
    if (namesake != trained.end() && namesake->second >= next) {
      while (next < namesake->second) add(train[next++], kTrain);
      const LayerProto& other = train[next++];
      if (other.SerializeAsString() == layer.SerializeAsString()) {
        *net.add_layer() = layer;
        continue;
      }
      add(other, kTrain);
    }
    add(layer, kTest);
  }
  while (next < train.size()) add(train[next++], kTrain);
}

}  // namespace

void MergeSettings(const std::string& text, google::protobuf::Message& message) {
  const std::unique_ptr<google::protobuf::Message> added(message.New());
  google::protobuf::TextFormat::ParseInfoTree lines;
  ParseText([](int /*line*/) { return "a number is out of range"; }, text, *added, lines);
  message.MergeFrom(*added);
}

CaffePhase::CaffePhase(const CaffeNet& net, caffe::Phase phase, const CaffeData& data,
                       ImportedNet& imported)
    : phase_(phase), data_(data), imported_(imported), has_loss_(HasLoss(net)) {
  for (const CaffeLayer& layer : net.layers) {
    if (InPhase(layer.conf, phase)) layers_.push_back(&layer);
  }
}

std::vector<LayerProto> CaffePhase::Run() {
  for (position_ = 0; position_ < layers_.size(); ++position_) {
    const CaffeLayer& layer = *layers_[position_];
    try {
      if (conf().type() != "SoftmaxWithLoss" &&
          std::ranges::count(conf().loss_weight(), 0.0F) < conf().loss_weight_size()) {
        throw BadInput("only a SoftmaxWithLoss can have a `loss_weight`");
      }
      CaffeRules().at(conf().type())(*this);
    } catch (const Error& error) {
      throw BadInput("{}: {}", layer.place, error.what());
    }
  }
  return made_;
}

const CaffeBlob& CaffePhase::Bottom(int index) const {
  if (index >= conf().bottom_size()) throw BadInput("it needs {}", Counted(index + 1, "bottom"));
  const auto found = blobs_.find(conf().bottom(index));
  if (found == blobs_.end()) {
    throw BadInput("no earlier layer of phase {} has the top '{}'", caffe::Phase_Name(phase_),
                   Excerpt(conf().bottom(index)));
  }
  return found->second;
}

void CaffePhase::Write(int index, CaffeBlob blob) {
  if (index < conf().top_size()) blobs_[conf().top(index)] = std::move(blob);
}

LayerProto& CaffePhase::Add(const std::string& name, const std::string& settings) {
  LayerProto& layer = made_.emplace_back();
  layer.set_name(name);
  for (size_t number = made_.size(); !names_.insert(layer.name()).second; ++number) {
    layer.set_name(fmt::format("{}_{}", name, number));
  }
  MergeSettings(settings, layer);
  return layer;
}

LayerProto& CaffePhase::Emit(const std::string& settings, int bottoms, int rank) {
  if ((bottoms > 0 && conf().bottom_size() != bottoms) || conf().top_size() > 1) {
    throw BadInput("it is imported with {} and 1 top, but has {} and {}",
                   bottoms > 0 ? Counted(bottoms, "bottom") : "any bottoms", conf().bottom_size(),
                   conf().top_size());
  }
  if (rank == 0) rank = Bottom(0).rank;
  const bool judges = conf().type() == "SoftmaxWithLoss" || conf().type() == "Accuracy";
  LayerProto& layer = Add(conf().name(), settings);
  for (int i = 0; i < conf().bottom_size(); ++i) {
    if (Bottom(i).is_labels != (judges && i == 1)) {
      throw BadInput(
          "labels are the second top of a Data layer, and only the second bottom of a "
          "SoftmaxWithLoss or Accuracy; its bottom '{}' is otherwise",
          Excerpt(conf().bottom(i)));
    }
    layer.add_srclayers(Bottom(i).layer);
  }
  Write(0, {layer.name(), rank});
  return layer;
}

void CaffePhase::AddParameter(LayerProto& layer, const char* role, const caffe::Layer& owner,
                              int index, const std::string& init) {
  const caffe::Param& given =
      index < owner.param_size() ? owner.param(index) : caffe::Param::default_instance();
  const std::string name = layer.name() + "." + role;
  ParamProto& param = *layer.add_param();
  if (!given.name().empty()) {
    if (const auto [first, is_new] = shared_.emplace(given.name(), name); !is_new) {
      param.set_share_from(first->second);
      param.set_sum_gradients(true);
      return;
    }
  }
  imported_.weights.emplace(name, WeightSource{owner.name(), index});
  if (!init.empty()) MergeSettings(init, *param.mutable_init());
  if (given.lr_mult() == 0) {
    param.set_frozen(true);
    return;
  }
  if (given.lr_mult() != 1) param.set_lr_scale(given.lr_mult());
  if (given.decay_mult() != 1) param.set_wd_scale(given.decay_mult());
}

void CaffePhase::AddFixedParameter(LayerProto& layer, const char* role, const caffe::Layer& owner,
                                   float fill) {
  layer.add_param()->set_frozen(true);
  imported_.weights.emplace(layer.name() + "." + role,
                            WeightSource{.layer = owner.name(), .fill = fill});
}

void CaffePhase::AddStatistic(const LayerProto& layer, const char* role, int index) {
  imported_.weights.emplace(layer.name() + "." + role, WeightSource{conf().name(), index, true});
}

const caffe::Layer* CaffePhase::ScaleAfter() const {
  if (position_ + 1 == layers_.size() || conf().top_size() != 1) return nullptr;
  const std::string& blob = conf().top(0);
  const caffe::Layer& next = layers_[position_ + 1]->conf;
  if (next.type() != "Scale" || next.bottom_size() != 1 || next.bottom(0) != blob ||
      next.top_size() != 1 || next.loss_weight_size() > 0) {
    return nullptr;
  }
  const auto reads = [&](const CaffeLayer* layer) {
    return std::ranges::count(layer->conf.bottom(), blob) > 0;
  };
  const auto later = layers_.begin() + static_cast<ptrdiff_t>(position_) + 2;
  return next.top(0) == blob || std::none_of(later, layers_.end(), reads) ? &next : nullptr;
}

void CaffePhase::Absorb() {
  ++position_;
  Write(0, Bottom(0));
}

ImportedNet ImportNet(const CaffeNet& train, const CaffeNet& test, const CaffeData& data) {
  ImportedNet imported;
  const std::vector<LayerProto> trained =
      CaffePhase(train, HasLoss(train) ? caffe::TRAIN : caffe::TEST, data, imported).Run();
  const std::map<std::string, WeightSource> learnt = imported.weights;
  MergePhases(trained,
              HasLoss(train) ? CaffePhase(test, caffe::TEST, data, imported).Run() : trained,
              imported.net);
  for (const auto& entry : imported.weights) {
    if (learnt.contains(entry.first)) continue;
    throw BadInput("{}: layer '{}' has weights in phase TEST that no layer of its name trains",
                   test.path, Excerpt(entry.second.layer));
  }
  for (LayerProto& layer : *imported.net.mutable_layer()) {
    auto& params = *layer.mutable_param();
    while (!params.empty() && params.rbegin()->ByteSizeLong() == 0) params.RemoveLast();
  }
  return imported;
}

std::vector<std::string> CaffeLayerTypes() {
  std::vector<std::string> types;
  for (const auto& rule : CaffeRules()) types.push_back(rule.first);
  return types;
}

}  // namespace lionet
