#include "formats/dot.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/text.h"
#include "graph/passes.h"
#include "job/excerpt.h"
#include "train/exchange/exchange.h"

namespace lionet {
namespace {

// With more, a box names the workers in one cell.
constexpr size_t kMostCells = 8;
constexpr std::array<const char*, kMostCells> kColours = {
    "#cfe3f7", "#fde0c2", "#d3efcd", "#f6d2d2", "#e3d7f2", "#f3efbd", "#cdeeee", "#e4e4e4"};

// As text in one of Graphviz's HTML-like labels. Graphviz reads a backslash even there.
std::string Escaped(const std::string& name) {
  std::string text;
  for (const char letter : Excerpt(name, name.size())) {
    const bool special = std::string_view("<>&\"").find(letter) != std::string_view::npos;
    text +=
        special ? fmt::format("&#{};", int{letter}) : std::string(letter == '\\' ? 2 : 1, letter);
  }
  return text;
}

class Drawing {
 public:
  Drawing(const Job& job, Phase phase, const Net& net, const ParameterTable& table)
      : job_(job), phase_(phase), net_(net), weights_(table.WeightCount()) {}

  explicit Drawing(const TrainingPlan& plan)
      : Drawing(plan.job(), kTrain, plan.AnyNet(kTrain), plan.table()) {
    groups_ = plan.topology().worker_groups;
    workers_ = plan.active_per_group();
    for (int worker = 0; worker < workers_; ++worker) CountRows(plan, worker);
    if (plan.exchange().workers_per_copy() == 1) return;
    const Graph graph = Prune(net_.graph);
    const std::vector<int> producers = graph.Producers();
    std::set<std::pair<ValueId, int>> sent;
    for (const Node& node : graph.nodes) {
      for (const ValueId input : node.inputs) {
        if (graph.nodes[producers[input]].scope.worker == node.scope.worker) continue;
        if (sent.emplace(input, node.scope.worker).second) {
          traffic_[node.scope.layer] += graph.types[input].bytes();
        }
      }
    }
  }

  std::string Text() const {
    std::string text = fmt::format(
        "digraph net {{\n  graph [fontname=Helvetica labelloc=t ranksep=0.3 label=<{}>]\n"
        "  node [fontname=Helvetica fontsize=11 shape=plain]\n",
        Title());
    std::map<std::string, size_t> numbers;
    for (const LayerSummary& layer : net_.layers) {
      text += fmt::format("  n{} [label=<{}>]\n", numbers.size(), Box(layer));
      numbers.emplace(layer.name, numbers.size());
    }
    for (const LayerProto* layer : job_.Layers(phase_)) {
      for (const std::string& source : layer->srclayers()) {
        text += fmt::format("  n{} -> n{}\n", numbers.at(source), numbers.at(layer->name()));
      }
    }
    return text + "}\n";
  }

 private:
  void CountRows(const TrainingPlan& plan, int worker) {
    for (const Pass& pass : plan.Passes(kTrain, worker)) {
      for (const MicroBatch& micro_batch : pass.net->micro_batches) {
        if (micro_batch.worker == pass.part) rows_[worker] += micro_batch.rows;
      }
    }
  }

  std::string Title() const {
    const std::string groups = groups_ > 1 ? fmt::format(" in each of {} groups", groups_) : "";
    return fmt::format("<b>{}</b><br/>{}; a batch of {} on {}{}<br/> ",
                       Escaped(job_.proto().name() + " "), Counted(weights_, "parameter"),
                       PhaseBatchSize(job_, phase_), Counted(workers_, "worker"), groups);
  }

  // What each worker has of a layer: "16 rows", or "250 features".
  std::map<int, std::string> Shares(const LayerSummary& layer) const {
    std::map<int, std::string> shares;
    const Shape& first = net_.graph.types[layer.output].shape;
    const int64_t own = first.size() < 2 ? 0 : layer.channels_last ? first.back() : first[1];
    if (own > 0 && own < layer.shape[0]) {
      // The first worker's share is the smallest.
      const int64_t count = std::min<int64_t>(workers_, layer.shape[0] / own);
      for (int worker = 0; worker < count; ++worker) {
        shares[worker] = (worker == 0 || own * count == layer.shape[0] ? "" : "at least ") +
                         Counted(own, "feature");
      }
    }
    if (!shares.empty() || workers_ == 1) return shares;
    for (const auto& [worker, rows] : rows_) shares[worker] = Counted(rows, "row");
    return shares;
  }

  std::string Box(const LayerSummary& layer) const {
    std::string facts = ToString(layer.shape);
    if (layer.steps > 1) facts += fmt::format(", {} steps", layer.steps);
    if (layer.parameters > 0) facts += ", " + Counted(layer.parameters, "parameter");
    if (const auto bytes = traffic_.find(layer.name); bytes != traffic_.end()) {
      facts += fmt::format("<br/><font color=\"#b00000\">receives {} a step</font>",
                           FormatBytes(bytes->second));
    }
    const std::map<int, std::string> shares = Shares(layer);
    std::string cells;
    if (shares.size() > kMostCells) {
      cells = fmt::format("<td bgcolor=\"{}\">{} workers<br/>the first has {}</td>", kColours[0],
                          shares.size(), shares.begin()->second);
    } else {
      for (const auto& [worker, share] : shares) {
        cells += fmt::format("<td bgcolor=\"{}\">worker {}<br/>{}</td>",
                             kColours.at(worker % kMostCells), worker, share);
      }
    }
    return fmt::format(
        "<table border=\"0\" cellborder=\"1\" cellspacing=\"0\" cellpadding=\"4\"><tr>"
        "<td colspan=\"{}\"><b>{}</b>  {}<br/>{}</td></tr>{}</table>",
        shares.size() > kMostCells ? 1 : std::max<size_t>(shares.size(), 1), Escaped(layer.name),
        Escaped(layer.type), facts, cells.empty() ? "" : "<tr>" + cells + "</tr>");
  }

  const Job& job_;
  Phase phase_;
  const Net& net_;
  int64_t weights_;
  int groups_ = 1;
  int workers_ = 1;                          // Those of a group that have work.
  std::map<int, int64_t> rows_;              // Of the batch, by worker.
  std::map<std::string, uint64_t> traffic_;  // Forward and backward, by layer.
};

}  // namespace

std::string DrawNet(const TrainingPlan& plan) { return Drawing(plan).Text(); }

std::string DrawNet(const Job& job, Phase phase, const Net& net, const ParameterTable& table) {
  return Drawing(job, phase, net, table).Text();
}

}  // namespace lionet
