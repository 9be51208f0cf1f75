#include "formats/caffe/net.h"

#include "base/fail.h"
#include "formats/caffe/phase.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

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

ImportedNet ImportNet(const CaffeNet& train, const CaffeNet& test, const CaffeData& data) {
  ImportedNet imported;
  imported.trains = HasLoss(train);
  CaffePhase first(train, imported.trains ? caffe::TRAIN : caffe::TEST, data, imported);
  const std::vector<LayerProto> trained = first.Run();
  if (first.records().empty()) throw BadInput("{}: no layer computes from an input", train.path);
  imported.input = first.records().front();
  const std::map<std::string, WeightSource> learnt = imported.weights;
  MergePhases(trained,
              imported.trains ? CaffePhase(test, caffe::TEST, data, imported).Run() : trained,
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

}  // namespace lionet
