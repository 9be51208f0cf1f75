// How a LayerCall gets the fields of the host's records, and gives rows back.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "job/phases.h"
#include "lionet/reader.h"
#include "net/layer_call.h"
#include "net/test_views.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

// A limit of 0 is none.
void Tighten(int64_t& limit, int64_t classes) {
  limit = limit == 0 ? classes : std::min(limit, classes);
}

}  // namespace

NetInput* LayerCall::InputAt(const Wire& wire) const {
  std::vector<NetInput>& inputs = building_.net.inputs;
  const auto input = std::ranges::find(inputs, wire.source, &NetInput::layer);
  return input == inputs.end() ? nullptr : &*input;
}

Value LayerCall::AddFeed(Feed feed, const TensorType& type) {
  Net& net = building_.net;
  const int home = net.micro_batches[micro_batch_].worker;
  feed.dtype = type.dtype;
  feed.micro_batch = micro_batch_;
  feed.of_partner = of_partner_ && (feed.field == kLabelField || feed.field == kTargetsField ||
                                    feed.field == kWeightField);
  auto known = std::ranges::find_if(net.feeds, [&](const Feed& other) {
    return other.field == feed.field && other.input == feed.input &&
           other.micro_batch == micro_batch_ && other.columns == feed.columns &&
           other.dtype == feed.dtype && other.of_partner == feed.of_partner;
  });
  if (known == net.feeds.end()) {
    feed.offset = net.feed_bytes[home];
    known = net.feeds.insert(known, feed);
    net.feed_bytes[home] += RoundUp(type.bytes(), kAlignment);
  }
  graph().scope.worker = home;
  const Value value = graph().AddInput(type, {NetBlock::kFeed, known->offset});
  graph().scope.worker = worker_;
  fed_.emplace(value.id(), *known);
  return value;
}

Value LayerCall::Records(const Shape& shape) {
  std::vector<NetInput>& inputs = building_.net.inputs;
  auto input = std::ranges::find(inputs, &conf_, &NetInput::layer);
  if (input == inputs.end()) input = inputs.insert(input, {&conf_, ElementCount(shape)});
  Shape batch = shape;
  batch.insert(batch.begin(), micro_batch_rows());
  const bool is_text = IsTextInput(conf_);
  if (!is_text && !conf_.store_conf().has_padding_index()) {
    const Value records = AddFeed({kValuesField, IndexOf(*input)}, {batch});
    const bool is_viewed = building_.view && HasTestViews(ViewSettings(job(), conf_));
    if (is_viewed && (shape.size() < 2 || conf_.store_conf().has_window()))
      throw BadInput("`test_flip` and `test_shift` are for images, which its records are not");
    return is_viewed ? Viewed(records, *building_.view) : records;
  }
  context_ = batch[1];
  // New data and prompts come one document to a row.
  if (conf_.store_conf().packed() && !generating() && !building_.plan.inference)
    packed_input_ = IndexOf(*input);
  if (conf_.store_conf().has_label() || !is_text)
    batch[1] = building_.plan.run_tokens.value_or(generating() ? 1 : context_);
  return AddFeed({is_text ? kIdsField : kValuesField, IndexOf(*input)}, {batch, DType::kInt32});
}

Value LayerCall::RecordStatistic(const std::string& field, const Shape& shape) {
  if (!building_.plan.read_statistic) {
    return Constant(graph(), shape, std::vector<float>(ElementCount(shape), 1));
  }
  const auto found = building_.statistics.find(field);
  if (found == building_.statistics.end()) throw BadInput("its `store_conf` needs a `{}`", field);
  return Constant(graph(), shape, found->second);
}

Value LayerCall::FeedIndices(Feed whole, std::optional<StepMap> columns,
                             std::optional<int64_t> classes) {
  NetInput& input = building_.net.inputs[whole.input];
  if (classes) Tighten(whole.field == kLabelField ? input.classes : input.index_limit, *classes);
  whole.columns = columns;
  return AddFeed(whole,
                 {{(columns ? columns->steps : length_) * micro_batch_rows()}, DType::kInt32});
}

Value LayerCall::Indices(int index, int64_t ahead, std::optional<int64_t> classes) {
  const Wire& wire = UseWire(index);
  const LayerOutput& source = OutputOf(wire);
  const bool from_host = source.fed && !source.fed->columns;
  if (length_ > 0) {
    if (ahead > 0)
      throw BadInput("'{}' has labels of its own; give it to the loss", wire.source->name());
    if (from_host) return FeedIndices(*source.fed, std::nullopt, classes);
    const Value ids = Rows(Whole(wire));
    if (ids.size(1) == 1) return Reshape(ids, {-1});
    throw BadInput("it reads one index a token, but '{}' has {}", wire.source->name(), ids.size(1));
  }
  const Tensor x = Flatten(Whole(wire));
  const int64_t width = x.value.size(1);
  // Adding 1 for the way makes the zeros of a step that reads nothing -1.
  if (building_.wiring.Steps(*wire.source) > 1) {
    if (width == 1 && ahead == 0) return Reshape(AlongWire(wire, {x.value + 1}).value - 1, {-1});
    throw BadInput("it reads {}, but '{}' has {} a sample at each of its time steps",
                   ahead == 0 ? "one index a time step" : "a layer with `unroll_len: 1`",
                   wire.source->name(), Counted(width, "value"));
  }
  StepMap columns{wire.map.steps, wire.map.active, ahead, 1};
  if (const int64_t needed = ahead + columns.active.size(); needed > width) {
    throw BadInput(
        "its {} need {} a sample, but '{}' has {}; make the `unroll_len` of the net and of the "
        "input agree",
        Counted(columns.steps, "time step"), Counted(needed, "value"), wire.source->name(), width);
  }
  if (generating()) {
    if (!from_host || !columns.full()) RefuseToGenerate(wire);
    columns = {.first = ahead};
  }
  if (from_host) return FeedIndices(*source.fed, columns, classes);
  return Rearrange(Reshape(Transpose(x.value + 1, {1, 0}), {-1}), width, columns) - 1;
}

std::optional<Value> LayerCall::WholeNumbers(int index, std::optional<int64_t> classes) {
  const LayerOutput& source = OutputOf(UseWire(index));
  if (!source.fed || source.fed->columns) return std::nullopt;
  if (classes) Tighten(building_.net.inputs[source.fed->input].index_limit, *classes);
  return AddFeed(*source.fed, {source.parts[0].tensor.value.shape(), DType::kInt32});
}

std::optional<Value> LayerCall::PackedField(const char* field) {
  if (!packed_input_) return std::nullopt;
  if (const int64_t tokens = building_.net.inputs[*packed_input_].record_size; length_ != tokens) {
    throw BadInput("it has {} of a row of packed documents, which has {}",
                   Counted(length_, "token"), tokens);
  }
  const bool is_float = std::string_view(field) == kWeightField;
  return AddFeed({field, *packed_input_},
                 {{micro_batch_rows(), length_}, is_float ? DType::kFloat32 : DType::kInt32});
}

Value LayerCall::Targets(int index) {
  has_read_targets_ = true;
  const Wire& wire = UseWire(index);
  NetInput* input = InputAt(wire);
  const int64_t size = TargetSize(wire.source->store_conf());
  if (input == nullptr || size == 0) return StopGradient(Rows(Source(index)));
  input->target_size = size;
  answers_input_ = IndexOf(*input);
  const Value targets = AddFeed({kTargetsField, IndexOf(*input)}, {{micro_batch_rows(), size}});
  return AlongWire(wire, {targets}).value;
}

bool LayerCall::HasLabels(int index) {
  const Wire& wire = UseWire(index);
  const StoreProto& store = wire.source->store_conf();
  if (store.multi_label() || (TargetSize(store) > 0 && !store.has_label_column())) return false;
  return InputAt(wire) != nullptr && store.has_label();
}

Value LayerCall::Labels(int index, int64_t classes) {
  const Wire& wire = UseWire(index);
  const std::string& name = wire.source->name();
  const std::optional<Feed>& fed = OutputOf(wire).fed;
  const bool offered = fed && fed->columns;
  if (!wire.map.full() || (offered && !fed->columns->full())) {
    throw BadInput(
        "some of its time steps get no label from '{}'; read the labels without `shift`, or give "
        "the layer `unroll_len: 1` for kUnrollFirstToLast",
        name);
  }
  const bool is_text = IsTextInput(*wire.source);
  NetInput* input = InputAt(wire);
  if (wire.source->store_conf().multi_label()) {
    throw BadInput("it takes one label a sample, but '{}' has `multi_label`; use a kSigmoidLoss",
                   name);
  }
  if (!offered && (input == nullptr || (is_text && !HasLabels(index)))) {
    throw BadInput("its source '{}' has no labels; list the scores first, then {}", name,
                   is_text ? "a kRNNLabel on the text" : "the input layer");
  }
  const int64_t labels = is_text ? input->record_size : 1;
  if (is_text ? labels != context_ : length_ > 0) {
    throw BadInput("it has scores for {} of a sample, but '{}' has {}", Counted(context_, "token"),
                   name, Counted(labels, "label"));
  }
  if (offered) {
    const int64_t first = fed->columns->first + wire.map.first;
    return FeedIndices(*fed, StepMap{steps(), {0, steps()}, first, wire.map.stride}, classes);
  }
  if (const Shape mask = LabelShape(index); !mask.empty()) {
    if (steps() > 1) throw BadInput("it reads the masks of '{}', and needs `unroll_len: 1`", name);
    pixels_ = ElementCount(mask);
    Tighten(input->classes, classes);
    return CountedLabels(*input, AddFeed({kLabelField, IndexOf(*input)},
                                         {{micro_batch_rows() * pixels_}, DType::kInt32}));
  }
  // A sample's one label is that of all its time steps.
  const StepMap columns{steps(), {0, steps()}, 0, is_text ? 1 : 0};
  return CountedLabels(*input,
                       FeedIndices({kLabelField, IndexOf(*input)},
                                   length_ > 0 ? std::nullopt : std::optional(columns), classes));
}

void LayerCall::WriteRows(Value rows, std::optional<Value> labels) {
  if (generating()) return;
  if (rows.rank() != 2 || rows.size(0) != steps() * micro_batch_rows()) {
    throw BadInput("it can write only one row a sample, and not {}", ToString(rows.shape()));
  }
  Value table = Transpose(Reshape(rows, {steps(), micro_batch_rows(), -1}), {1, 0, 2});
  table = Reshape(table, {micro_batch_rows(), -1});
  if (labels && pixels_ == 1) {
    const Value column = Cast(Reshape(*labels, {-1, 1}), DType::kFloat32);
    table = Concat({Slice(column, 0, 0, micro_batch_rows()), table}, 1);
  }
  Net& net = building_.net;
  const Range floats{net.output_floats, net.output_floats + table.type().elements()};
  graph().AddOutput(StopGradient(table), {NetBlock::kRows, floats.first * uint64_t{sizeof(float)}});
  net.output_rows.push_back({&conf_, micro_batch_, table.size(1), labels && pixels_ == 1, floats});
  net.output_floats = RoundUp(floats.end, kGrain);
}

}  // namespace lionet
