// Rules on what a net's layers compute. They read its graph where they can, so they hold for any
// spelling, and for users' own layers.
#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "job/phases.h"
#include "rules/rule_set.h"

namespace lionet::rules {
namespace {

// Whether the layer may train, report or write something.
bool HasEffect(const LayerProto& layer) {
  const LayerTraits traits = TraitsOf(layer);
  return ReadsLabels(layer) || traits.role == Role::kOutput || traits.has_objective;
}

bool IsUsed(const Job& job, Phase phase, const LayerProto& input) {
  if (!InPhase(input, phase) || (phase != kTrain && !EvaluationSteps(job, phase))) return false;
  Layers ends = job.Layers(phase);
  if (std::ranges::any_of(ends, [](const LayerProto* layer) { return HasEffect(*layer); })) {
    std::erase_if(ends, [](const LayerProto* layer) { return !HasEffect(*layer); });
  }
  return std::any_of(ends.rbegin(), ends.rend(), [&](const LayerProto* end) {
    return std::ranges::count(Upstream(job, phase, *end), &input) > 0;
  });
}

// What is known of a value, whatever the data and the parameters are.
struct Form {
  enum Kind {
    kFixed,          // It depends on neither, as constants and dropout's masks do.
    kProbabilities,  // A softmax or a sigmoid, at most moved, scaled or averaged since.
    kAnything,
  };
  Kind kind = kAnything;
  const Node* origin = nullptr;  // Of probabilities.
};

// Of a sum, a product or a rearrangement.
Form Combined(const std::vector<Form>& parts) {
  return parts.empty() ? Form{Form::kFixed} : std::ranges::max(parts, {}, &Form::kind);
}

Form MapForm(const Node& node, const std::vector<Form>& inputs) {
  const Expression& expression = node.AsMap()->expression;
  std::vector<Form> forms;
  for (const Instruction& instruction : expression.code) {
    std::vector<Form> operands(Arity(instruction.op));
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = forms[instruction.operands[i]];
    Form form = instruction.op == Operator::kLoad ? inputs[instruction.index] : Combined(operands);
    constexpr Operator kKeeping[] = {Operator::kLoad,     Operator::kRelu, Operator::kAdd,
                                     Operator::kMultiply, Operator::kMin,  Operator::kMax};
    const bool keeps = std::ranges::count(kKeeping, instruction.op) > 0 ||
                       (instruction.op == Operator::kDivide && operands[1].kind == Form::kFixed);
    if (form.kind != Form::kFixed && !keeps) {
      form = instruction.op == Operator::kSigmoid ? Form{Form::kProbabilities, &node} : Form{};
    }
    forms.push_back(form);
  }
  return expression.results.size() == 1 ? forms[expression.results[0]] : Form{};
}

// By ValueId.
std::vector<Form> Forms(const Graph& graph) {
  std::vector<Form> forms(graph.types.size());
  for (const Node& node : graph.nodes) {
    if (node.outputs.empty()) continue;
    std::vector<Form> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) inputs.push_back(forms[input]);
    Form& form = forms[node.outputs[0]];
    if (node.AsMap()) {
      form = MapForm(node, inputs);
    } else if (node.AsOp<op::Softmax>()) {
      form = {Form::kProbabilities, &node};
    } else if (node.AsOp<op::Gather>()) {
      form = inputs[0].kind == Form::kProbabilities ? inputs[0] : Form{};
    } else if (node.As<node::Constant>() || node.As<node::View>() || node.AsOp<op::Transpose>() ||
               node.AsOp<op::Slice>() || node.AsOp<op::Concat>() || node.AsOp<op::Pool>() ||
               node.AsOp<op::Resample>() || node.AsOp<op::Sum>()) {
      form = Combined(inputs);
    }
  }
  return forms;
}

}  // namespace

// A layer without `srclayers` reads the one before it, so of two inputs in a row the first is
// easily passed over, and the net then reads what was meant as its target.
void InputsAreUsed(const PhaseNet& net) {
  for (const NetInput& input : net.net().inputs) {
    const auto uses = [&](Phase phase) { return IsUsed(net.job(), phase, *input.layer); };
    if (uses(kTrain) || uses(kVal) || uses(kTest)) continue;
    net.job().RefuseUnlessAllowed(
        kUnusedInput,
        fmt::format("{}: the input is unused, as no loss or output depends on it. A layer without "
                    "`srclayers` reads the one before it; give `srclayers: \"{}\"` to the layer "
                    "that should read this one, or remove it",
                    net.At(*input.layer), input.layer->name()));
  }
}

// One value is its own mean, so the norm gives its shift whatever comes in, and no gradient passes.
void NormsHaveSeveralValues(const PhaseNet& net) {
  const TrainingPlan& plan = net.plan();
  std::set<const Net*> micro_batch_nets;
  for (const int worker : plan.ActiveWorkers()) {
    for (const Pass& pass : plan.Passes(kTrain, worker)) micro_batch_nets.insert(pass.net);
  }
  const int micro_batches = plan.topology().batch_shards;
  for (const Net* micro_batch_net : micro_batch_nets) {
    const Graph& graph = micro_batch_net->graph;
    for (const Node& node : graph.nodes) {
      std::string mistake;
      if (node.AsOp<op::Moments>() && graph.types[node.inputs[0]].shape[0] == 1) {
        mistake = fmt::format(
            "batch norm would see one value a channel, and so learn nothing: it takes the "
            "statistics of each micro-batch, and a batch of {} in {} has a micro-batch of one "
            "sample. Raise `batchsize`, {}or use kLayerNorm or `frozen: true`",
            plan.BatchSize(kTrain), Counted(micro_batches, "micro-batch"),
            micro_batches > 1 ? "lower `batch_shards` (by default one a worker), " : "");
      } else if (node.AsOp<op::LayerNorm>() && graph.types[node.inputs[0]].shape[1] == 1) {
        mistake = fmt::format(
            "layer norm would see one value along its `axis` of samples of {}, and so learn "
            "nothing; name a longer `axis`",
            ToString(net.Summary(net.Find(node.scope.layer)).shape));
      } else {
        continue;
      }
      net.job().RefuseUnlessAllowed(kNormOfOneValue,
                                    net.At(net.Find(node.scope.layer)) + ": " + mistake);
    }
  }
}

// A cross-entropy applies its own softmax or sigmoid. From scores in [0, 1], no probability can
// pass e / (1 + e) = 0.73.
void LossesGetScores(const PhaseNet& net) {
  const std::vector<Form> forms = Forms(net.net().graph);
  for (const Loss& loss : net.losses()) {
    if (loss.meaning != Meaning::kClassScores && loss.meaning != Meaning::kYesScores) continue;
    const Form& form = forms[net.Summary(*loss.prediction).output];
    if (form.kind != Form::kProbabilities) continue;
    net.job().RefuseUnlessAllowed(
        kSoftmaxTwice,
        fmt::format("{}: its {} gives probabilities to '{}', which takes scores and applies a {} "
                    "itself. Remove the layer, or let the loss read the scores before it",
                    net.At(net.Find(form.origin->scope.layer)),
                    form.origin->AsMap() ? "sigmoid" : "softmax", loss.layer->name(),
                    loss.meaning == Meaning::kYesScores ? "sigmoid" : "softmax"));
  }
}

}  // namespace lionet::rules
