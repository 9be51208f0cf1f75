#include "net/onnx/replay.h"

#include <algorithm>
#include <deque>
#include <stdexcept>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "graph/graph.h"
#include "job/excerpt.h"
#include "job/limits.h"

namespace lionet::onnx {
namespace {

// All constants stay until the replay ends, at 8 bytes each.
constexpr int64_t kMostHeldNumbers = int64_t{1} << 28;
constexpr int64_t kNumbersOfAnArray = sizeof(Array) / sizeof(double);

// A node that changes nothing leaves no trace, so no pattern has to look past it.
bool IsUnchanged(const Array& x, const Array& y) {
  return x.memory && y.memory && x.memory->id() == y.memory->id() && x.axes == y.axes &&
         (x.type == y.type || (IsFloat(x.type) && IsFloat(y.type)));
}

using Traces = std::vector<const Traced*>;

// The replay itself runs these, as it does the graphs inside them.
const Registration<Rule> kControlOps[] = {{{"If"}, {}}, {{"Loop"}, {.compute = {}, .uses = "cc"}}};

class Replayer {
 public:
  Replayer(Context& context, const NamedArrays& given) : context_(context) {
    for (const auto& [name, array] : given) {
      Keep({array, name});
      if (!array.is_constant()) from_data_.insert(name);
    }
  }

  Arrays Run(const GraphProto& graph, const Names& outputs) {
    RunNodes(graph, outputs);
    if (!refusals_.empty()) throw BadInput("Lionet cannot run these nodes: {}", Refusals());
    Arrays arrays;
    for (const std::string& name : outputs) {
      const Traced* output = Find(name);
      if (output == nullptr) throw BadInput("the graph has no tensor '{}'", Excerpt(name));
      if (output->sequence) throw BadInput("'{}' is a sequence, and no tensor", Excerpt(name));
      arrays.push_back(output->array);
    }
    return arrays;
  }

 private:
  void RunNodes(const GraphProto& graph, const Names& outputs) {
    for (const TensorProto& tensor : graph.initializer()) initializers_[tensor.name()] = &tensor;
    for (const NodeProto* node : NodesFor(graph, outputs)) {
      try {
        if (Visit(*node)) continue;
      } catch (const Error& error) {
        Refuse(*node, error.what());
      } catch (const std::out_of_range&) {
        Refuse(*node, "its inputs and attributes do not fit together");
      }
      failed_.insert(node->output().begin(), node->output().end());
    }
  }

  const Traced* Keep(Traced traced) {
    if (traced.array.numbers.use_count() == 1) held_ += std::ssize(*traced.array.numbers);
    if (traced.sequence) held_ += std::ssize(*traced.sequence) * kNumbersOfAnArray;
    const Traced& kept = traces_.emplace_back(std::move(traced));
    if (!kept.name.empty()) tensors_[kept.name] = &kept;
    return &kept;
  }

  const Traced* Find(const std::string& name) {
    if (tensors_.contains(name)) return tensors_.at(name);
    return initializers_.contains(name) ? Keep({ArrayOf(*initializers_.at(name)), name}) : nullptr;
  }

  void CountWork() {
    ++visits_;
    if (held_ <= kMostHeldNumbers && std::max(visits_, context_.graph.nodes.size()) <= kMaxNodes)
      return;
    throw BadInput("with it, the graph is past the limit of {} constant numbers or {} operations",
                   kMostHeldNumbers, kMaxNodes);
  }

  // False if it reads a node that has failed. Even then its own faults are found, where they can
  // be.
  bool Visit(const NodeProto& node) {
    const std::string op = OpOf(node);
    const Rule* rule = Registry<Rule>::Find(op);
    std::optional<int> unfixed;
    for (int i = 0; i < node.input_size(); ++i) {
      const char use = rule != nullptr ? rule->Use(i) : '-';
      if (use == 'h' || !from_data_.contains(node.input(i))) continue;
      from_data_.insert(node.output().begin(), node.output().end());
      if (use == 'c') unfixed = i;
    }
    if (rule == nullptr) throw BadInput("it is not among the supported ops");
    if (unfixed) {
      throw BadInput("its input {} depends on the data, but shapes and settings must be fixed",
                     *unfixed + 1);
    }
    if (std::ranges::any_of(ReadBy(node), [&](const auto& x) { return failed_.contains(x); })) {
      return false;
    }
    CountWork();
    Call call{context_, node, {}};
    for (const std::string& name : node.input()) {
      call.inputs.push_back(name.empty() ? nullptr : Find(name));
      if (name.empty() || call.inputs.back() != nullptr) continue;
      throw BadInput("no earlier node gives its input '{}'", Excerpt(name));
    }
    if (op == "If") return Branch(call);
    if (op == "Loop") return Unroll(call);
    Arrays results = std::visit([&](auto compute) { return Arrays{compute(call)}; }, rule->compute);
    if (rule->gives_sequence) {
      Keep({.array = 0, .name = node.output(0), .sequence = std::move(results)});
    } else {
      Record(call, std::move(results));
    }
    return true;
  }

  void Record(const Call& call, Arrays results) {
    const Traced* first = call.inputs.empty() ? nullptr : call.inputs[0];
    for (int i = 0; i < call.node.output_size(); ++i) {
      if (!call.Wants(i)) continue;
      if (i >= std::ssize(results)) throw BadInput("its output {} is not supported", i + 1);
      const std::string& name = call.node.output(i);
      if (results[i].is_constant()) from_data_.erase(name);
      if (first != nullptr && IsUnchanged(first->array, results[i])) {
        tensors_[name] = first;
      } else {
        Keep({std::move(results[i]), name, std::nullopt, &call.node, call.inputs});
      }
    }
  }

  // The outputs of a graph inside a node. Nothing if one of its nodes fails.
  std::optional<Traces> RunInner(const GraphProto& graph) {
    const Names names = OutputNames(graph);
    RunNodes(graph, names);
    Traces outputs;
    for (const std::string& name : names) {
      if (failed_.contains(name)) return std::nullopt;
      outputs.push_back(Find(name));
      if (outputs.back() == nullptr) throw BadInput("no node gives its '{}'", Excerpt(name));
    }
    return outputs;
  }

  // Gives a tensor one more name.
  void Alias(const std::string& name, const Traced* traced) {
    if (traced == nullptr) throw BadInput("it has no value for '{}'", Excerpt(name));
    tensors_[name] = traced;
    from_data_.erase(name);
    const Arrays parts = traced->sequence.value_or(Arrays{traced->array});
    if (!std::ranges::all_of(parts, &Array::is_constant)) from_data_.insert(name);
  }

  // A constant condition picks its branch. Under any other, both are computed.
  bool Branch(const Call& call) {
    const Array condition = Reshape(call[0], {});
    const bool is_fixed = condition.is_constant();
    const auto run = [&](bool holds) {
      return RunInner(call.Required(holds ? "then_branch" : "else_branch").g());
    };
    const std::optional<Traces> first = run(!is_fixed || call.Number(0) != 0);
    const std::optional<Traces> second = is_fixed ? first : run(false);
    if (!first || !second) return false;
    for (int i = 0; i < call.node.output_size(); ++i) {
      const Call both{context_, call.node, {first->at(i), second->at(i)}};
      if (!is_fixed && both[0].shape() != both[1].shape()) {
        throw BadInput("the shape of its output depends on the data");
      }
      Alias(call.node.output(i),
            is_fixed ? first->at(i) : Keep({Select(condition, both[0], both[1])}));
    }
    return true;
  }

  // The body takes the step's number, a condition and the values that it carries. It gives the next
  // condition, those values, and then further ones, which are stacked.
  bool Unroll(const Call& call) {
    const GraphProto& body = call.Required("body").g();
    const int carried = call.node.input_size() - 2;
    if (carried < 0 || body.input_size() != carried + 2 || body.output_size() <= carried) {
      throw BadInput("its body does not fit its inputs");
    }
    Traces state = call.inputs;
    if (!call.Has(1)) state[1] = Keep({Cast(1, Type::kBool)});
    std::vector<Arrays> stacks(body.output_size() - 1 - carried);
    for (int step = 0; !call.Has(0) || step < call.Number(0); ++step) {
      if (call.Has(1) && !state[1]->array.is_constant()) {
        throw BadInput("the number of its steps depends on the data");
      }
      if (call.Has(1) && state[1]->array.Single() == 0) break;
      if (step == kMaxCellSteps) throw BadInput("it has more than {} steps", step);
      CountWork();
      state[0] = Keep({Cast(step, Type::kInt64)});
      for (int i = 0; i < body.input_size(); ++i) Alias(body.input(i).name(), state[i]);
      const std::optional<Traces> outputs = RunInner(body);
      if (!outputs) return false;
      std::copy_n(outputs->begin(), carried + 1, state.begin() + 1);
      for (size_t i = 0; i < stacks.size(); ++i) {
        const Array part = Call{context_, call.node, *outputs}[carried + 1 + i];
        stacks[i].push_back(
            Broadcast(part, BroadcastShape(part.shape(), Shape(part.rank() + 1, 1))));
      }
    }
    for (const Arrays& parts : stacks) state.push_back(Keep({Concat(parts, 0)}));
    for (int i = 0; i < call.node.output_size(); ++i) Alias(call.node.output(i), state.at(i + 2));
    return true;
  }

  void Refuse(const NodeProto& node, const std::string& reason) {
    const std::string& name = node.name().empty() ? node.output(0) : node.name();
    refusals_[{Excerpt(OpOf(node)), reason}].push_back("'" + Excerpt(name) + "'");
  }

  std::string Refusals() const {
    Names all;
    for (const auto& [cause, nodes] : refusals_) {
      all.push_back(fmt::format("{} {} ({})", cause.first, Join(nodes), cause.second));
    }
    return Join(all, "; ");
  }

  Context& context_;
  std::deque<Traced> traces_;
  std::map<std::string, const Traced*> tensors_;
  std::map<std::string, const TensorProto*> initializers_;
  std::set<std::string> from_data_;  // Those whose values, and not only shapes, depend on it.
  std::set<std::string> failed_;
  std::map<std::pair<std::string, std::string>, Names> refusals_;  // The nodes, by op and reason.
  int64_t held_ = 0;
  size_t visits_ = 0;
};

void AddUses(const GraphProto& graph, std::map<std::string, std::string>& uses) {
  const std::set<std::string> rearranging = {"Cast",    "CastLike",  "Identity", "Reshape",
                                             "Squeeze", "Transpose", "Unsqueeze"};
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot parse the views of libstdc++ 12.
  for (auto node = graph.node().rbegin(); node != graph.node().rend(); ++node) {
    for (const AttributeProto& attribute : node->attribute()) AddUses(attribute.g(), uses);
    const Rule* rule = Registry<Rule>::Find(OpOf(*node));
    std::string later;
    for (const std::string& output : node->output()) later += uses[output];
    for (int i = 0; i < node->input_size(); ++i) {
      if (node->input(i).empty()) continue;
      std::string letters(1, rule != nullptr ? rule->Use(i) : '-');
      if (letters != "h" && later.find('c') != std::string::npos) letters = "c";
      if (i == 0 && rearranging.contains(OpOf(*node))) letters = later;
      std::string& own = uses[node->input(i)];
      for (const char letter : letters) {
        if (own.find(letter) == std::string::npos) own += letter;
      }
    }
  }
}

}  // namespace

Arrays Replay(Context& context, const GraphProto& graph, const NamedArrays& given,
              const Names& outputs) {
  return Replayer(context, given).Run(graph, outputs);
}

Names KnownOps() { return Registry<Rule>::Names(); }

std::map<std::string, std::string> UsesOf(const GraphProto& graph) {
  std::map<std::string, std::string> uses;
  AddUses(graph, uses);
  return uses;
}

}  // namespace lionet::onnx
