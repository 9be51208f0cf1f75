// One call of a layer's function: for one micro-batch, on one worker. How it reads its
// sources is in layer_sources.cc, the host's data in layer_data.cc, its metrics in
// layer_metrics.cc, and all else in layer_call.cc.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lionet/layer.h"
#include "net/net.h"
#include "net/parameter_inputs.h"

namespace lionet {

// A layer's output for one micro-batch: whole on one worker, or each worker's features of it.
struct LayerOutput {
  struct Part {
    Tensor tensor;
    int worker = 0;
    Range features;
  };
  std::vector<Part> parts;
  std::map<int, Tensor> gathered;  // The whole, on each worker that has asked for it.
  int64_t steps = 1;
  int64_t context = 0;  // If it is a sequence, the length that the job gives it.
  std::optional<int>
      packed_input;         // If it is one of packed documents, the input that they come from.
  std::optional<Feed> fed;  // If the output is just these records or indices from the host.
  Values parameters;
  std::vector<LayerOutput> handed_out;  // By consumer.
  std::map<std::string, Tensor> offered;
};

// The numbers of an input's "mean_file" and "std_file".
using Statistics = std::map<std::string, std::vector<float>>;

// How an evaluation sees its images: see net/test_views.h.
struct View {
  bool flips = false;
  int shift = 0;  // Up and to the left.
};

// What the calls of one net share.
struct NetUnderConstruction {
  const Job& job;
  const NetPlan& plan;
  Net& net;
  ParameterInputs parameters;
  Wiring wiring;
  std::map<std::string, std::vector<LayerOutput>> outputs;  // By layer, then micro-batch.
  std::map<std::string, std::string> metric_owners;         // Whose metric has the bare name.
  Statistics statistics{};                                  // Of the layer that is being built.
  std::optional<View> view{};                               // While a layer is built for one.
};

class LayerCall final : public LayerContext {
 public:
  // `split` is whether the layer's features are shared among the plan's workers.
  LayerCall(NetUnderConstruction& building, const LayerProto& conf, int micro_batch, int worker,
            bool split);

  // Calls the layer, checks that it used what the job gave it, and adds a part to `output`.
  void Run(const Layer& layer, LayerOutput& output);
  // After Run, how many workers have features of this layer.
  int share_count() const { return std::max<int>(1, static_cast<int>(shares_.size())); }
  int64_t parameter_count() const { return parameter_count_; }

  const JobProto& job() const override { return building_.job.proto(); }
  const LayerProto& conf() const override { return conf_; }
  Graph& graph() const override { return building_.net.graph; }
  bool training() const override { return training_; }
  int64_t batch() const override { return building_.plan.batch * rows_ / micro_batch_rows(); }
  int64_t rows() const override { return rows_; }
  int source_count() const override { return static_cast<int>(wires_.size()); }
  Tensor Source(int index) override;
  void HandOut(const std::vector<Tensor>& parts) override { handed_out_ = parts; }
  void Offer(const std::string& name, const Tensor& output) override {
    offered_.insert_or_assign(name, output);
  }
  Tensor Offered(int index, const std::string& name) override;
  Value Parameter(const ParameterSpec& spec) override;
  Value RunningAverage(const ParameterSpec& spec, std::optional<Value> sample,
                       float momentum) override;
  Value SourceParameter(int index, int position) override;
  void SkipParameter() override { ++next_parameter_; }
  Value Uniform(const Tensor& like) override;
  Noise DrawNoise() override;
  void AddObjective(Value per_sample) override;
  void AddMetric(const std::string& name, Value per_sample) override;
  void AddPrediction(const LossPrediction& prediction) override;

  Value Records(const Shape& shape) override;
  Value RecordStatistic(const std::string& field, const Shape& shape) override;
  Value Labels(int index, int64_t classes) override;
  bool HasLabels(int index) override;
  Shape LabelShape(int index) override;
  std::optional<Value> LabelWeights() override;
  Value ClassShares(int index, int64_t classes) override;
  Value Targets(int index) override;
  Value Indices(int index, int64_t ahead, std::optional<int64_t> classes) override;
  std::optional<Value> WholeNumbers(int index, std::optional<int64_t> classes) override;
  std::optional<Value> PackedField(const char* field) override;
  void WriteRows(Value rows, std::optional<Value> labels) override;

  FeatureRange FeatureShare(int64_t features, int64_t granule) override;
  Tensor SourceShare(int index) override;
  int64_t SourceFeatures(int index) override;

  int64_t steps() const override { return generating() ? 1 : building_.wiring.Steps(conf_); }
  int64_t length() const override { return length_; }
  int64_t context() const override { return context_; }
  bool generating() const override { return building_.plan.stepwise; }
  Value Positions(int64_t limit) override;
  Value Carry(const Shape& shape, const std::function<Value(Value)>& update) override;
  Value Unroll(const Values& sequences, Values state, const Cell& cell) override;

 private:
  int64_t micro_batch_rows() const { return building_.plan.micro_batches[micro_batch_].rows; }
  void CheckAllUsed() const;
  ParameterUse NextUse(const ParameterSpec& spec, bool is_statistic);
  // A value of kState, which the caller must give its next value at the same location.
  std::pair<Value, Location> AddState(const Shape& shape);

  const Wire& UseWire(int index);
  LayerOutput& OutputOf(const Wire& wire) const;
  // A source with all its features and its own time steps, on this worker.
  Tensor Whole(const Wire& wire);
  // Some features of a source, brought to this worker.
  Tensor GatherFeatures(const LayerOutput& source, Range features);
  // From the source's time steps to this layer's.
  Tensor AlongWire(const Wire& wire, Tensor x);
  Value AddFeed(Feed feed, const TensorType& type);
  // The net's input that a wire comes straight from, or null.
  NetInput* InputAt(const Wire& wire) const;
  int IndexOf(const NetInput& input) const { return &input - building_.net.inputs.data(); }
  // The field of `whole`, which an input gave, as indices below `classes`.
  Value FeedIndices(Feed whole, std::optional<StepMap> columns, std::optional<int64_t> classes);
  // An input's labels as a loss gets them.
  Value CountedLabels(const NetInput& input, Value labels);
  // The input whose records have weights for this layer's samples or tokens.
  std::optional<int> WeightedInput() const;
  // Those weights, for each of the `positions` of each sample and time step.
  std::optional<Value> DataWeights(int64_t positions);
  // Values for each label or sample, times weights that have a mean of 1 in the whole batch. Of a
  // mask's pixels it gives the mean.
  Value Weighted(Value values);
  // The source whose records are mixed with their partners', and so have two labels.
  std::optional<int> MixedInput() const;
  // How much this call counts, of the two that such a layer gets.
  Value MixShare();
  // The second of those calls, in which the labels, targets and weights are the partners'.
  void JudgeByPartners(const Layer& layer);
  [[noreturn]] static void RefuseToGenerate(const Wire& wire);

  // [count]: 0 for each value whose label is ignored, and else 1. Nothing if none can be.
  std::optional<Value> CountedRows(int64_t count);
  // The floats of kMetrics that sum it over the runs.
  Range AddRunningSums(Value addend);
  // Whether the call is one of an evaluation, whose rows are the batch's samples.
  bool IsScored() const;
  void Predict(const LossPrediction& prediction, bool is_guess);
  // For a layer that has made no prediction itself.
  void PredictByDefault();
  Meaning MeaningOfScores(int64_t width) const;

  NetUnderConstruction& building_;
  const LayerProto& conf_;
  int micro_batch_;
  int worker_;
  bool split_;
  std::vector<Range> shares_;  // Each worker's features, if the layer is split.
  std::vector<Wire> wires_;
  int64_t rows_;  // The micro-batch's, unless a layer before has cut or joined along the batch.
  int64_t length_ = 0;
  int64_t context_;
  std::optional<int> packed_input_;
  std::optional<int> answers_input_;  // The input whose labels or targets it has read.
  std::optional<Value> labels_with_ignored_;
  int64_t pixels_ = 1;  // Of the masks that it has read.
  std::optional<int> mixed_input_;
  bool of_partner_ = false;
  bool has_weighted_ = false;
  bool training_ = false;
  bool has_read_targets_ = false;
  bool has_predicted_ = false;
  std::set<int> used_sources_;
  std::map<ValueId, Feed> fed_;
  Values parameters_;
  std::vector<Tensor> handed_out_;
  std::map<std::string, Tensor> offered_;
  int next_parameter_ = 0;
  int64_t parameter_count_ = 0;
  int draws_ = 0;
};

}  // namespace lionet
