// A layer is one function from its settings and sources to its output. It knows no device and has
// no backward code. Register it under the names that a job gives as `type` or `user_type`:
//
//   Tensor Square(LayerContext& layer) {
//     const Tensor x = layer.Source(0);
//     return x.With(x.value * x.value);
//   }
//   const Registration<Layer> kSquareLayer({"Square"}, {Square});
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lionet/job.pb.h"
#include "lionet/layer_traits.h"
#include "lionet/registry.h"
#include "lionet/value.h"

namespace lionet {

// What passes between layers. The first axis is one micro-batch, and not the whole batch.
// Under `unroll_len` it holds T * N rows, step after step, so that a layer computes all T steps at
// once.
struct Tensor {
  Value value;
  // Whether `value` is N,H,W,C. A job always speaks of N,C,H,W.
  bool channels_last = false;
  // Whether `value` is [N, length, width], or ids [N, length]. Layers that would flatten a sample
  // then work on each token by itself.
  bool is_sequence = false;

  // Another value in the same layout.
  Tensor With(Value other) const {
    Tensor tensor = *this;
    tensor.value = other;
    return tensor;
  }
  // The axis of `value` that holds the channels or features.
  int feature_axis() const { return channels_last || is_sequence ? value.rank() - 1 : 1; }
};

// The same elements in the job's order, N,C,H,W.
Tensor ChannelsFirst(const Tensor& x);
// As N,H,W,C. A tensor of three axes is an image of one channel; fewer throws.
Tensor AsImage(const Tensor& x);
// With the channels last, after 1 to 3 spatial axes. If there are to be 2, it is AsImage.
Tensor AsImage(const Tensor& x, int spatial_axes);
// [N, all else], in the job's order.
Tensor Flatten(const Tensor& x);
// A row for each sample, as Flatten gives, or for each token of a sequence: [N * length, width].
Value Rows(const Tensor& x);

struct ParameterSpec {
  std::string role;  // Where the job names none, the parameter is "<layer>.<role>".
  Shape shape;       // Whole, and as checkpoints hold it.
  // Where the job has no `init`: uniform with variance 1 / fan_in or, if that is 0, all `fill`.
  int64_t fan_in = 0;
  float fill = 0;
  // The axis that FeatureShare cuts, if any.
  std::optional<int> feature_axis = std::nullopt;
  // [F, C, K...], to be delivered as [F, K..., C].
  bool filters = false;
  // Whether axis 0 counts the layer's inputs and axis 1 its outputs, instead of the reverse.
  bool inputs_first = false;
  // Whether it trains under the net's `lora`, and starts as the layer says whatever the defaults
  // are.
  bool is_adapter = false;
  // Whether `role` is its whole name. Its `param` block is then the last one whose name matches, a
  // * standing for any text, and the layer may ask for it in any order and more than once.
  bool is_named = false;
};

struct FeatureRange {
  int64_t first = 0;
  int64_t count = 0;
};

// What a loss compares, for the metrics that need the whole set: auc, f1, iou, rmse, mae and r2.
// Its R rows are the samples in order or, sample after sample, their tokens or pixels.
struct LossPrediction {
  // That of `scores`. Targets are in the units that the net is fitted to.
  Meaning meaning = Meaning::kClassScores;
  Value scores;   // [R, C]
  Value answers;  // Labels [R], or targets [R, C].
};

using Values = std::vector<Value>;
// One time step of a recurrent layer: from its rows of each sequence, and the state, the next
// state.
using Cell = std::function<Values(const Values& inputs, const Values& state)>;

// The part of a LayerContext that deals with the host's data: records, labels and files.
class DataContext {
 public:
  virtual ~DataContext() = default;

  // For an input layer: its records [N, shape...], from the reader of its `store_conf`.
  virtual Value Records(const Shape& shape) = 0;
  // For an input layer: its "mean_file" or "std_file", as [shape...].
  virtual Value RecordStatistic(const std::string& field, const Shape& shape) = 0;

  // The int32 labels of a source, one for each of the Rows of the layer's first source. The data is
  // checked to lie in [0, classes).
  virtual Value Labels(int index, int64_t classes) = 0;
  virtual bool HasLabels(int index) = 0;
  // {height, width} if the source has a label for each pixel, and else empty. Labels then gives
  // [N * height * width].
  virtual Shape LabelShape(int index) = 0;
  // How much each of the labels or rows of targets counts that the layer has read: its sample's or
  // token's weight, or 0 if it is ignored. Nothing if all count alike. AddObjective and AddMetric
  // apply these themselves.
  virtual std::optional<Value> LabelWeights() = 0;
  // [classes]: each class's share of those weights in the whole batch, or in the whole evaluation.
  virtual Value ClassShares(int index, int64_t classes) = 0;
  // What a loss compares with, [T * N, width]: an input's numeric targets if it has any, else the
  // Rows of the source.
  virtual Value Targets(int index) = 0;
  // Of a sequence, all its ids, [N * length]. Otherwise [T * N]: at step t, column t + `ahead` of
  // the source or, if that has time steps itself, its one value; -1 for nothing. From an input they
  // are int32, checked to lie in [0, classes), and a layer that returns them offers them as labels.
  // From any other layer they are floats.
  virtual Value Indices(int index, int64_t ahead, std::optional<int64_t> classes) = 0;
  // A source's values as int32, if they come straight from an input. With `classes`, the data is
  // checked to be whole numbers in [0, classes).
  virtual std::optional<Value> WholeNumbers(int index, std::optional<int64_t> classes) = 0;
  // Where the layer's sequences are documents packed end to end, a field of lionet/reader.h that
  // has a number for each token: [N, length].
  virtual std::optional<Value> PackedField(const char* field) = 0;

  // For an output layer: rows [T * N, width] for its `store_conf.path`. A sample is written as
  // one row: any label, then each of its time steps.
  virtual void WriteRows(Value rows, std::optional<Value> labels) = 0;
};

// The part for a layer whose features workers may share, under `partition_dim: 1`.
class ShardingContext {
 public:
  virtual ~ShardingContext() = default;

  // Which of its `features` outputs this call is to compute, in whole multiples of `granule`.
  // Unless the job splits the layer, that is all of them.
  virtual FeatureRange FeatureShare(int64_t features, int64_t granule) = 0;
  // For a layer whose features are independent: this call's share of a source's features.
  virtual Tensor SourceShare(int index) = 0;
  // How many features or channels a whole source has.
  virtual int64_t SourceFeatures(int index) = 0;
};

// The part for a layer that looks along time, which is a sequence's axis or else the time steps of
// `unroll_len`. Text is generated in runs that each compute only the newest tokens.
class TimeContext {
 public:
  virtual ~TimeContext() = default;

  // The time steps that it computes (T), which are 1 without `unroll_len`.
  virtual int64_t steps() const = 0;
  // The tokens that it computes if its first source is a sequence, and else 0.
  virtual int64_t length() const = 0;
  // The tokens or time steps that the job gives it, whatever one run computes.
  virtual int64_t context() const = 0;
  virtual bool generating() const = 0;
  // The index of each token or time step. In generating, it counts on up to `limit`.
  virtual Value Positions(int64_t limit) = 0;
  // In generating: what `update` makes of its own result in the run before, or at first of zeros.
  virtual Value Carry(const Shape& shape, const std::function<Value(Value)>& update) = 0;
  // Runs `cell` on each N rows of `sequences` in turn, and returns the first value of each new
  // state, [T * N, ...]. In generating, the state starts at 0, and each run goes on from the last.
  virtual Value Unroll(const Values& sequences, Values state, const Cell& cell) = 0;
};

// Any of these, and the layer itself, may throw an Error; Lionet adds the file, line and layer.
class LayerContext : public DataContext, public ShardingContext, public TimeContext {
 public:
  virtual const JobProto& job() const = 0;
  virtual const LayerProto& conf() const = 0;
  virtual Graph& graph() const = 0;
  // Whether the layer is being trained. Under kCD, only the contrastive ones are.
  virtual bool training() const = 0;
  // Whether the job keeps the layer's parameters as they are. They then get no gradient.
  bool frozen() const {
    return conf().has_frozen() ? conf().frozen() : job().neuralnet().has_lora();
  }
  // The samples of the whole batch, and of this micro-batch (N).
  virtual int64_t batch() const = 0;
  virtual int64_t rows() const = 0;

  // A layer must use every source. Each comes with the layer's own time steps, as
  // `unroll_conn_type` and `shift` say; a step that reads nothing gets zeros.
  virtual int source_count() const = 0;
  virtual Tensor Source(int index) = 0;
  // Undoes Rows: the output is a sequence if the first source is.
  Tensor FromRows(Value x) const {
    return length() > 0 ? Tensor{Reshape(x, {rows(), length(), -1}), false, true} : Tensor{x};
  }
  // Gives each of the layer's consumers a part, in place of the output.
  virtual void HandOut(const std::vector<Tensor>& parts) = 0;
  // Offers a further output, which a consumer may ask for by its name.
  virtual void Offer(const std::string& name, const Tensor& output) = 0;
  virtual Tensor Offered(int index, const std::string& name) = 0;

  // The layer's next parameter, in the order of its `param` blocks.
  virtual Value Parameter(const ParameterSpec& spec) = 0;
  // The next parameter as a moving average, out of the updater's reach. After each training step
  // it is (1 - momentum) * itself + momentum * the batch's mean of `sample`.
  virtual Value RunningAverage(const ParameterSpec& spec, std::optional<Value> sample,
                               float momentum) = 0;
  // What Parameter gave a source that is not split by feature.
  virtual Value SourceParameter(int index, int position) = 0;
  // Passes over a `param` block that these settings leave without a use.
  virtual void SkipParameter() = 0;

  // Numbers in [0, 1) in the shape of `like`: new at each step, time step and call, and for one
  // sample and element the same however the batch or the features are split.
  virtual Value Uniform(const Tensor& like) = 0;
  // For an op that draws random numbers of its own: new at each step and call.
  virtual Noise DrawNoise() = 0;

  // Training minimises the sum of these values, over all time steps, divided by batch(). Of a
  // sequence's tokens it takes the mean, with any weights that the data gives them.
  virtual void AddObjective(Value per_sample) = 0;
  // Reported as a mean over samples, tokens and time steps. The "loss" of several layers is added.
  virtual void AddMetric(const std::string& name, Value per_sample) = 0;
  // A loss need not call this if it compares the Rows of its first source with its Labels or
  // Targets, and its traits give their meaning.
  virtual void AddPrediction(const LossPrediction& prediction) = 0;
};

struct Layer {
  enum Split {
    kWhole,     // Under `partition_dim: 1` it is still split by batch.
    kByFeature  // It calls FeatureShare or SourceShare, and returns that share of its output.
  };
  using Traits = std::function<LayerTraits(const LayerProto&)>;

  std::function<Tensor(LayerContext&)> build;
  Split split = kWhole;
  bool contrastive = false;  // Whether kCD trains it, rather than kBP and kBPTT.
  // Without them, a layer that lists no source is an input, and any other may do anything.
  Traits traits = nullptr;
};

// Traits that do not depend on the layer's settings.
inline Layer::Traits Always(const LayerTraits& traits) {
  return [traits](const LayerProto& /*conf*/) { return traits; };
}

}  // namespace lionet
