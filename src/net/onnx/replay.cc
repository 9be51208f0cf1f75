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

// A node that changes nothing leaves no trace, so no pattern has to look past it.
bool IsUnchanged(const Array& x, const Array& y) {
  return x.memory && y.memory && x.memory->id() == y.memory->id() && x.axes == y.axes &&
         (x.type == y.type || (IsFloat(x.type) && IsFloat(y.type)));
}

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
    const Traced& kept = traces_.emplace_back(std::move(traced));
    return tensors_[kept.name] = &kept;
  }

  const Traced* Find(const std::string& name) {
    if (tensors_.contains(name)) return tensors_.at(name);
    return initializers_.contains(name) ? Keep({ArrayOf(*initializers_.at(name)), name}) : nullptr;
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
    if (rule == nullptr && op != "If") throw BadInput("it is not among the supported ops");
    if (unfixed) {
      throw BadInput("its input {} depends on the data, but shapes and settings must be fixed",
                     *unfixed + 1);
    }
    if (std::ranges::any_of(ReadBy(node), [&](const auto& x) { return failed_.contains(x); })) {
      return false;
    }
    if (held_ > kMostHeldNumbers || context_.graph.nodes.size() > kMaxNodes) {
      throw BadInput("with it, the graph is past the limit of {} constant numbers or {} operations",
                     kMostHeldNumbers, kMaxNodes);
    }
    Call call{context_, node, {}};
    for (const std::string& name : node.input()) {
      call.inputs.push_back(name.empty() ? nullptr : Find(name));
      if (name.empty() || call.inputs.back() != nullptr) continue;
      throw BadInput("no earlier node gives its input '{}'", Excerpt(name));
    }
    if (rule == nullptr) return Branch(call);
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

  // A constant condition picks its branch. Under any other, both are computed.
  bool Branch(const Call& call) {
    const Array condition = Reshape(call[0], {});
    std::vector<Arrays> branches;
    for (const bool holds : {true, false}) {
      if (condition.is_constant() && (call.Number(0) != 0) != holds) continue;
      const GraphProto& branch = call.Required(holds ? "then_branch" : "else_branch").g();
      RunNodes(branch, OutputNames(branch));
      Arrays& results = branches.emplace_back();
      for (const std::string& name : OutputNames(branch)) {
        if (failed_.contains(name)) return false;
        results.push_back(Call{context_, call.node, {Find(name)}}[0]);
      }
    }
    for (size_t i = 0; branches.size() == 2 && i < branches[0].size(); ++i) {
      if (branches[0][i].shape() != branches[1].at(i).shape()) {
        throw BadInput("the shape of its output depends on the data");
      }
      branches[0][i] = Select(condition, branches[0][i], branches[1][i]);
    }
    Record(call, branches[0]);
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
};

void AddUses(const GraphProto& graph, std::map<std::string, std::string>& uses) {
  const std::set<std::string> rearranging = {"Cast",    "CastLike",  "Identity", "Reshape",
                                             "Squeeze", "Transpose", "Unsqueeze"};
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

Names KnownOps() {
  Names names = Registry<Rule>::Names();
  names.insert(std::ranges::lower_bound(names, "If"), "If");
  return names;
}

std::map<std::string, std::string> UsesOf(const GraphProto& graph) {
  std::map<std::string, std::string> uses;
  AddUses(graph, uses);
  return uses;
}

}  // namespace lionet::onnx
