#include "job/findings.h"

#include <google/protobuf/text_format.h>

#include "job/phases.h"

namespace lionet {

Job WithFindings(const Job& job, const JobProto& patch) {
  JobSource source = job.source();
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  printer.PrintToString(patch, &text);
  if (!text.empty()) source.findings.push_back(text);
  return Job(std::move(source));
}

JobProto WithoutFacts(JobProto job) {
  job.clear_facts();
  for (LayerProto& layer : *job.mutable_neuralnet()->mutable_layer()) {
    if (layer.has_store_conf()) layer.mutable_store_conf()->clear_facts();
    if (layer.has_onnx_conf()) layer.mutable_onnx_conf()->clear_facts();
  }
  return job;
}

LayerProto Selector(const LayerProto& layer) {
  LayerProto selector;
  selector.set_name(layer.name());
  *selector.mutable_include() = layer.include();
  *selector.mutable_exclude() = layer.exclude();
  return selector;
}

Phase FirstPhase(const LayerProto& layer) {
  if (InPhase(layer, kTrain)) return kTrain;
  return InPhase(layer, kVal) ? kVal : kTest;
}

const LayerProto* Namesake(const JobProto& other, const LayerProto& layer, Phase phase) {
  for (const LayerProto& candidate : other.neuralnet().layer()) {
    if (candidate.name() == layer.name() && InPhase(candidate, phase)) return &candidate;
  }
  return nullptr;
}

}  // namespace lionet
