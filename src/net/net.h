// From a job's layers to the graph of one phase.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/differentiate.h"
#include "graph/graph.h"
#include "job/job.h"
#include "net/parameters.h"
#include "net/wiring.h"

namespace lionet {

// The blocks of a net's graph, as one worker sees them.
struct NetBlock {
  enum : int {
    kSharedValues,  // The parameters that the servers hold.
    kSharedGradients,
    kOwnValues,  // The parameters that this worker holds.
    kOwnGradients,
    kFeed,     // All that comes from the host each step.
    kMetrics,  // Running sums, one for each row of each metric.
    kState,    // In generating text, what one run leaves for the next.
    kRows,     // What the output layers write, and an evaluation's predictions.
    kFrozen,   // The first of the frozen groups: each of the same two holders has one of each type.
    kCount = kFrozen + 2 * kFrozenTypes.size(),
  };

  // The block that holds a group's parameters.
  static int Of(ParameterGroup group);
};

// Some rows of a batch, and the worker that runs the layers which are not split by feature.
struct MicroBatch {
  int64_t rows = 0;
  int worker = 0;
};

// A feed block opens with a header: the learning rate, then each micro-batch's counter for random
// draws (see Draw), each on its own kAlignment bytes. Its data follows.
uint64_t CounterOffset(size_t micro_batch);

// One field of an input's records, for one micro-batch.
struct Feed {
  // In place of a field: in an evaluation, 1 for a real row and 0 for one that pads the last batch.
  static constexpr std::string_view kRealRows = "real rows";

  std::string_view field;
  int input = 0;  // Which of the net's inputs.
  // If set, the feed is int32 [steps, rows]: the number of each record that a time step reads, or
  // -1. Otherwise it is the field as it is, [rows, its size].
  std::optional<StepMap> columns = std::nullopt;
  DType dtype = DType::kFloat32;
  int micro_batch = 0;
  uint64_t offset = 0;
  // Under mixup, whether it is the field of the record that each row is mixed with.
  bool of_partner = false;
};

struct NetInput {
  const LayerProto* layer = nullptr;
  int64_t record_size = 0;
  int64_t classes = 0;      // Labels must be below this; 0 if no layer reads them.
  int64_t index_limit = 0;  // Likewise for a record's values, if a layer reads them as indices.
  int64_t target_size = 0;  // The numeric targets of a record; 0 if no layer reads them.
};

// One layer's part in a metric: a sum over a sum of weights. A metric is the sum of its terms.
struct MetricTerm {
  int name = 0;  // Index into Net::metric_names.
  const LayerProto* layer = nullptr;
  bool weighted = false;  // If not, each sample weighs 1.
};

// A term for one micro-batch: its sum over the samples is that of these floats, over `positions`.
struct Metric {
  int name = 0;  // Index into Net::metric_names.
  Range floats;
  double positions = 1;
  int term = 0;  // Index into Net::metric_terms.
  int micro_batch = 0;
  Range weights{};  // The floats that sum its weights likewise, if it has any.
};

// What a layer of an evaluation predicts, and is scored on: see net/predictions.h.
struct Predicted {
  enum class Kind {
    kClass,    // One of `size` classes.
    kLabels,   // Yes or no for each of `size` labels.
    kNumbers,  // `size` numbers.
  };

  const LayerProto* layer = nullptr;
  const LayerProto* answers = nullptr;  // The source that has its labels or targets.
  Kind kind = Kind::kClass;
  int64_t size = 0;
  int64_t positions = 1;   // The time steps, tokens or pixels of a sample.
  int64_t steps = 1;       // How many of those are time steps, which come before the samples.
  bool of_pixels = false;  // Whether the others are pixels.
  bool is_guess = false;   // Whether the layer has not said that its targets are plain numbers.
};

// One micro-batch's rows of a prediction, in kRows.
struct PredictionRows {
  int predicted = 0;  // Index into Net::predicted.
  int micro_batch = 0;
  int worker = 0;
  Range floats;
};

// An output layer's rows of one micro-batch, each of `width` floats, the first of which may be a
// label.
struct OutputRows {
  const LayerProto* layer = nullptr;
  int micro_batch = 0;
  int64_t width = 0;
  bool labelled = false;
  Range floats;
};

struct LayerSummary {
  std::string name;
  std::string type;
  Shape shape;  // Of one sample of its output, in the job's order.
  int64_t parameters = 0;
  int64_t steps = 1;
  ValueId output = 0;  // For the first micro-batch; a part of it, if the layer is split by feature.
  bool channels_last = false;  // Whether `output` is N,H,W,C.
  bool is_sequence = false;
};

struct Net {
  // All workers' nodes, not yet fused. Its outputs are the metrics and, in training, the gradients.
  Graph graph;
  std::vector<Term> objective;
  std::vector<MicroBatch> micro_batches;
  std::vector<NetInput> inputs;
  std::vector<Feed> feeds;
  std::vector<uint64_t> feed_bytes;  // By worker.
  std::vector<std::string> metric_names;
  std::vector<MetricTerm> metric_terms;
  std::vector<Metric> metrics;
  int64_t metric_floats = 0;
  std::vector<OutputRows> output_rows;
  std::vector<Predicted> predicted;
  std::vector<PredictionRows> prediction_rows;
  int64_t output_floats = 0;
  uint64_t state_bytes = 0;
  // In generating text, the tokens after which kState must start from zeros again; 0 for no limit.
  int64_t context = 0;
  std::vector<LayerSummary> layers;
};

// The numbers of an input layer's "mean_file" or "std_file".
using StatisticReader = std::function<std::vector<float>(const LayerProto&, const std::string&)>;

struct NetPlan {
  Phase phase = kTrain;
  int64_t batch = 0;  // The rows of the whole batch, which divide the objective.
  std::vector<MicroBatch> micro_batches;
  int workers = 1;  // How many share each layer that is split by feature.
  // Where it is empty, no file is read, and stand-ins keep the graph's form.
  StatisticReader read_statistic;
  // For generating text: a run computes one time step, or `run_tokens` of a sequence, as in
  // evaluation, and layers keep their state in kState. The graph has no metric or gradient.
  bool stepwise = false;
  // For predicting: the phase's layers compute as in evaluation, and the graph has no gradient.
  bool inference = false;
  // For either: the length of the sequences, if it is less than the job's. In generating, unset
  // is 1.
  std::optional<int64_t> run_tokens = std::nullopt;
  // For a test, which has no training net to do it: the net moves its frozen parameters to frozen
  // groups.
  bool freezes = false;
  // In training: the gradients are of the objective times the loss scale. See net/loss_scale.h.
  bool scales_loss = false;

  bool trains() const { return phase == kTrain && !stepwise && !inference; }
};

// Adds the net's parameters to `table`, unless they are there. Errors name the job's line.
Net BuildNet(const Job& job, const NetPlan& plan, ParameterTable& table);

// The batch size on which the inputs of a phase agree.
int64_t PhaseBatchSize(const Job& job, Phase phase);

// Whether the job asks for a split by feature of any layer that can have one.
bool SplitsByFeature(const Job& job);

}  // namespace lionet
