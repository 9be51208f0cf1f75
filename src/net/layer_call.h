// One call of a layer's function: for one piece of the batch, on one worker.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "lionet/layer.h"
#include "net/net.h"
#include "net/parameter_inputs.h"

namespace lionet {

// A layer's output for one piece: whole on one worker, or each worker's features of it.
struct LayerOutput {
  struct Part {
    Tensor tensor;
    int worker = 0;
    Range features;
  };
  std::vector<Part> parts;
  std::map<int, Tensor> gathered;  // The whole, on each worker that has asked for it.
};

// What the calls of one net share.
struct NetUnderConstruction {
  const Job& job;
  const NetPlan& plan;
  Net& net;
  ParameterInputs parameters;
  std::map<std::string, std::vector<LayerOutput>> outputs;  // By layer, then piece.
  std::map<std::string, std::string> metric_owners;         // The first layer to report each.
};

class LayerCall final : public LayerContext {
 public:
  // `split` is whether the layer's features are shared among the plan's workers.
  LayerCall(NetUnderConstruction& building, const LayerProto& conf, int piece, int worker,
            bool split);

  // Calls the layer, and checks that it used what the job gave it.
  LayerOutput::Part Run(const Layer& layer);
  // After Run, how many workers have features of this layer.
  int share_count() const { return std::max<int>(1, static_cast<int>(shares_.size())); }
  int64_t parameter_count() const { return parameter_count_; }

  const LayerProto& conf() const override { return conf_; }
  bool training() const override { return building_.plan.phase == kTrain; }
  Graph& graph() const override { return building_.net.graph; }
  Tensor Source(int index) override;
  Value Labels(int index, int64_t classes) override;
  bool HasLabels(int index) override;
  Value Parameter(const ParameterSpec& spec) override;
  Value RunningAverage(const ParameterSpec& spec, std::optional<Value> sample,
                       float momentum) override;
  void SkipParameter() override { ++next_parameter_; }
  Value Uniform(const Tensor& like) override;
  void AddObjective(Value per_sample) override;
  void AddMetric(const std::string& name, Value per_sample) override;
  void WriteRows(Value rows, std::optional<Value> labels) override;
  Value Records(const Shape& shape) override;
  Value RecordStatistic(const std::string& field, const Shape& shape) override;
  FeatureRange FeatureShare(int64_t features, int64_t granule) override;
  Tensor SourceShare(int index) override;
  int64_t SourceFeatures(int index) override;

 private:
  int64_t rows() const { return building_.plan.pieces[piece_].rows; }
  const std::string& UseSource(int index);
  LayerOutput& OutputOf(int source) { return building_.outputs.at(UseSource(source))[piece_]; }
  // Some features of a source, brought to this worker.
  Tensor GatherFeatures(const LayerOutput& source, Range features);
  // The input that a source is, or null.
  NetInput* InputOf(int source);
  Value AddFeed(Feed::Kind kind, int input, const TensorType& type);

  NetUnderConstruction& building_;
  const LayerProto& conf_;
  int piece_;
  int worker_;
  bool split_;
  std::vector<Range> shares_;  // Each worker's features, if the layer is split.
  std::set<int> used_sources_;
  int next_parameter_ = 0;
  int64_t parameter_count_ = 0;
  int draws_ = 0;
};

}  // namespace lionet
