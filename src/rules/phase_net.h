// One phase's net as the rules see it: which layers feed which, and what each loss compares.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "lionet/reader.h"
#include "train/training_plan.h"

namespace lionet {

using Layers = std::vector<const LayerProto*>;

// A loss or a metric.
struct Loss {
  const LayerProto* layer = nullptr;
  const LayerProto* prediction = nullptr;
  const LayerProto* target = nullptr;
  // The field that it takes from `target`, which is then an input; empty for the layer's output.
  std::string_view takes;
  Meaning meaning = Meaning::kFeatures;  // Of the prediction.
};

class PhaseNet {
 public:
  PhaseNet(const TrainingPlan& plan, Phase phase);

  const TrainingPlan& plan() const { return plan_; }
  const Job& job() const { return plan_.job(); }
  Phase phase() const { return phase_; }
  const Net& net() const { return plan_.AnyNet(phase_); }
  const Wiring& wiring() const { return wiring_; }
  const std::vector<Loss>& losses() const { return losses_; }

  const LayerProto& Find(const std::string& name) const { return *layers_.at(name); }
  const LayerSummary& Summary(const LayerProto& layer) const {
    return *summaries_.at(layer.name());
  }
  // The layers among Upstream that read data from a file.
  Layers Inputs(const LayerProto& layer) const;
  // Whether any layer among Upstream has parameters.
  bool IsLearnt(const LayerProto& layer) const;
  // "job.conf:12: layer 'loss'".
  std::string At(const LayerProto& layer) const;

 private:
  const TrainingPlan& plan_;
  Phase phase_;
  Wiring wiring_;
  std::map<std::string, const LayerProto*> layers_;
  std::map<std::string, const LayerSummary*> summaries_;
  std::vector<Loss> losses_;
};

// The layer and all of the phase that lead to it, in file order. The phase need not be built.
Layers Upstream(const Job& job, Phase phase, const LayerProto& layer);

}  // namespace lionet
