// The layers that replay an ONNX graph. Their sources are its inputs, in order, and its weights are
// parameters under their own names.
//   kOnnx        gives the first of its outputs, and offers them all by name
//   kOnnxOutput  gives one of those
//   kOnnxLoss    the graph's first output is each sample's loss, or their mean. A last source that
//                has labels or targets stands for those.
#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "job/excerpt.h"
#include "job/phases.h"
#include "lionet/layer.h"
#include "net/onnx/replay.h"
#include "net/onnx/samples.h"
#include "net/parameter_inputs.h"

namespace lionet::onnx {
namespace {

// One call of a layer.
class LayerReplay {
 public:
  explicit LayerReplay(LayerContext& layer)
      : layer_(layer),
        conf_(layer.conf().onnx_conf()),
        is_apart_(!layer.training() && conf_.facts().has_evaluation_model()),
        model_(Unpack(is_apart_ ? conf_.facts().evaluation_model() : conf_.facts().model())),
        signature_(model_.graph()),
        grouping_(signature_, layer.rows() * layer.steps()),
        context_{layer.graph(),           OpsetOf(model_),    &layer,
                 grouping_.groups,        grouping_.padded(), layer.training(),
                 conf_.batch_statistics()},
        outputs_(OutputsOf(model_)) {
    if (layer.source_count() == std::ssize(signature_.inputs)) return;
    // A loss of one source is given the input layer as a second, which its graph may not need.
    if (TraitsOf(layer.conf()).role == Role::kLoss && signature_.inputs.size() == 1 &&
        layer.source_count() == 2 && layer.WholeNumbers(1, std::nullopt)) {
      return;
    }
    Names names;
    for (const Port& input : signature_.inputs) names.push_back(Excerpt(input.name));
    throw BadInput("its graph has the inputs {}, but `srclayers` lists {}", Join(names),
                   Counted(layer.source_count(), "source"));
  }

  const Signature& signature() const { return signature_; }
  const Grouping& grouping() const { return grouping_; }
  const Names& outputs() const { return outputs_; }

  // Whole numbers from an input are known to be so, and can be checked as they are read.
  void GiveSource(int index) {
    const Port& port = signature_.inputs[index];
    Tensor source = layer_.Source(index);
    const auto whole = IsFloat(port.type) ? std::nullopt : layer_.WholeNumbers(index, std::nullopt);
    Array x = grouping_.AsInput(port, whole ? source.With(*whole) : source);
    if (port.type == Type::kBool) {
      x.type = Type::kFloat;
      x = Cast(x, Type::kBool);
    } else if (!IsFloat(port.type)) {
      x.curve = Curve{.root = x.memory.value(), .is_flag = true, .input = index};
    }
    given_.emplace(port.name, x);
  }

  void Give(int index, Value rows) {
    const Port& port = signature_.inputs[index];
    given_.emplace(port.name, grouping_.AsInput(port, {rows}));
  }

  Arrays Run() {
    ReadParameters(model_);
    // Every phase has all the parameters, whichever graph it runs.
    if (conf_.facts().has_evaluation_model()) {
      ReadParameters(Unpack(is_apart_ ? conf_.facts().model() : conf_.facts().evaluation_model()));
    }
    CheckBlocks();
    Arrays results = Replay(context_, model_.graph(), given_, outputs_);
    for (const auto& [name, statistic] : context_.statistics) {
      if (!statistic.added || statistic.kept == 1) continue;
      const auto momentum = static_cast<float>(1 - statistic.kept);
      const ParameterSpec& spec = specs_.at(name);
      layer_.RunningAverage(spec, Reshape(*statistic.added, spec.shape), momentum);
    }
    for (const auto& [input, limit] : context_.index_limits) layer_.WholeNumbers(input, limit);
    return results;
  }

 private:
  Names OutputsOf(const ModelProto& model) const {
    return conf_.output().empty() ? OutputNames(model.graph())
                                  : Names(conf_.output().begin(), conf_.output().end());
  }

  // In the order of their first use, so that the front layers' are the first to travel.
  void ReadParameters(const ModelProto& model) {
    std::map<std::string, const TensorProto*> stored;
    for (const TensorProto& tensor : model.graph().initializer()) {
      if (IsParameter(tensor)) stored[tensor.name()] = &tensor;
    }
    std::map<std::string, std::string> uses = UsesOf(model.graph());
    const auto read = [&](const Names& names) {
      for (const std::string& name : names) {
        if (stored.contains(name) && !specs_.contains(name)) Read(*stored[name], uses[name]);
      }
    };
    for (const NodeProto* node : NodesFor(model.graph(), OutputsOf(model))) read(ReadBy(*node));
    read(OutputsOf(model));
  }

  void Read(const TensorProto& tensor, const std::string& uses) {
    const std::string& name = tensor.name();
    const Shape shape(tensor.dims().begin(), tensor.dims().end());
    const ParameterSpec& spec =
        specs_[name] = {.role = name,
                        .shape = shape.empty() ? Shape{1} : shape,
                        .fan_in = shape.size() > 1 ? ElementCount(shape) / shape[0] : 0,
                        .fill = shape.size() > 1 ? 0.0F : 1.0F,
                        .filters = shape.size() > 2 && uses.find('f') != std::string::npos,
                        .is_named = true};
    const Type type = TypeOf(tensor.data_type());
    if (uses.find('s') != std::string::npos && shape.size() == 1) {
      const ParamProto* block = NamedBlock(layer_.conf(), name);
      context_.statistics[name].frozen = layer_.frozen() || (block != nullptr && block->frozen());
      given_.emplace(name, Array(type, shape, layer_.RunningAverage(spec, std::nullopt, 0)));
      return;
    }
    const Value value = layer_.Parameter(spec);
    given_.emplace(name, spec.filters ? MoveAxis({type, value.shape(), value}, -1, 1)
                                      : Array(type, shape, value));
  }

  void CheckBlocks() const {
    Names names;
    for (const auto& entry : specs_) names.push_back(entry.first);
    for (const ParamProto& block : layer_.conf().param()) {
      const auto matches = [&](const std::string& name) { return NameMatches(block.name(), name); };
      if (std::ranges::any_of(names, matches)) continue;
      throw BadInput(
          "its `param` blocks go by name, and none of its parameters is '{}'.{} They are: {}",
          Excerpt(block.name()), Suggestion(block.name(), names), Excerpt(Join(names), 2000));
    }
  }

  LayerContext& layer_;
  const OnnxProto& conf_;
  const bool is_apart_;  // Whether it runs the graph of `evaluation_path`.
  const ModelProto model_;
  const Signature signature_;
  const Grouping grouping_;
  Context context_;
  const Names outputs_;
  NamedArrays given_;
  std::map<std::string, ParameterSpec> specs_;
};

Tensor Onnx(LayerContext& layer) {
  if (layer.generating()) throw BadInput("an ONNX graph cannot generate text a token at a time");
  LayerReplay replay(layer);
  for (int i = 0; i < layer.source_count(); ++i) replay.GiveSource(i);
  const Arrays results = replay.Run();
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = replay.outputs()[i];
    const std::vector<Port>& ports = replay.signature().outputs;
    const auto port = std::ranges::find(ports, name, &Port::name);
    // A further output may be one number for the whole batch, such as a penalty.
    const Array result = i > 0 && results[i].rank() == 0
                             ? Broadcast(results[i], {replay.grouping().batch})
                             : results[i];
    try {
      outputs.push_back(replay.grouping().AsOutput(
          layer.graph(), result, port == ports.end() ? std::nullopt : port->batch_axis));
    } catch (const Error&) {
      if (i == 0 || !layer.conf().onnx_conf().output().empty()) throw;
      continue;  // No one has asked for it.
    }
    Tensor& y = outputs.back();
    y.is_sequence = y.value.rank() == 3 && y.value.size(1) == layer.length();
    layer.Offer(name, y);
  }
  return outputs[0];
}

Tensor OnnxOutput(LayerContext& layer) {
  const auto& names = layer.conf().onnx_conf().output();
  if (names.size() != 1) throw BadInput("it needs one `output` in its `onnx_conf`");
  return layer.Offered(0, names[0]);
}

// What the last source of a loss gives as its labels or targets, if it is an input.
std::optional<Value> Answers(LayerContext& layer, int last, const Port& port) {
  if (last == 0 || !layer.WholeNumbers(last, std::nullopt)) return std::nullopt;
  if (!layer.HasLabels(last)) return layer.Targets(last);
  if (!layer.LabelShape(last).empty())
    throw BadInput("its graph cannot leave out a mask's ignored pixels; use a kSoftmaxLoss");
  const Tensor scores = layer.Source(0);
  const int64_t width = scores.value.rank() > 1 ? scores.value.size(scores.feature_axis()) : 1;
  const OnnxProto& conf = layer.conf().onnx_conf();
  const int64_t classes = width > 1 && !IsFloat(port.type) ? width : kMostIndices;
  return Reshape(layer.Labels(last, conf.classes() > 0 ? conf.classes() : classes),
                 {layer.rows() * layer.steps(), -1});
}

Tensor OnnxLoss(LayerContext& layer) {
  LayerReplay replay(layer);
  const int last = static_cast<int>(replay.signature().inputs.size()) - 1;
  const std::optional<Value> answers = Answers(layer, last, replay.signature().inputs[last]);
  for (int i = 0; i <= last; ++i) {
    if (i == last && answers) {
      replay.Give(i, *answers);
    } else {
      replay.GiveSource(i);
    }
  }
  Array loss = replay.Run()[0];
  const Grouping& grouping = replay.grouping();
  if (loss.elements() == 1) {
    if (grouping.padded() && layer.training()) {
      throw BadInput("each micro-batch must be a multiple of its graph's fixed batch of {}",
                     grouping.batch);
    }
    loss = Broadcast(Reshape(loss, {}), {grouping.batch});
    if (grouping.batch > 1 && layer.length() == 0 && layer.LabelWeights()) {
      throw BadInput(
          "its graph gives one loss for a batch, so samples cannot be weighted or ignored; export "
          "it with reduction=\"none\"");
    }
  }
  // Of several losses of a sample it takes the mean, and of a sequence's tokens Lionet does.
  const Value all = Flatten(grouping.AsOutput(layer.graph(), loss, std::nullopt)).value;
  const Value each = Sum(all, 1) / static_cast<float>(all.size(1));
  const Value by_token = Broadcast(each, {each.size(0), std::max<int64_t>(layer.length(), 1)});
  const Value counted = all.size(1) == layer.length() ? all : by_token;
  layer.AddObjective(counted);
  layer.AddMetric("loss", counted);
  return {each};
}

LayerTraits OnnxTraits(const LayerProto& conf) {
  return {.required = "onnx_conf.path", .group = std::max(conf.onnx_conf().facts().batch(), 1)};
}

const Registration<Layer> kOnnxLayers[] = {
    {{"kOnnx"}, {.build = Onnx, .traits = OnnxTraits}},
    {{"kOnnxOutput"}, {.build = OnnxOutput}},
    {{"kOnnxLoss"},
     {.build = OnnxLoss, .traits = Always({.role = Role::kLoss, .required = "onnx_conf.path"})}},
};

}  // namespace
}  // namespace lionet::onnx
