#include "report/curves.h"

#include <algorithm>
#include <fstream>

#include "base/fail.h"

namespace lionet::report {
namespace {

struct KnownPhase {
  const char* name;
  const char* title;
  const char* colour;
};
constexpr KnownPhase kPhases[] = {
    {"train", "training", "blue"}, {"val", "validation", "orange"}, {"test", "test", "green"}};

struct KnownFigure {
  const char* name;
  const char* title;
  bool spans_decades = false;
  bool of_the_run = false;
};
constexpr KnownFigure kFigures[] = {{"loss", "Loss", true},
                                    {"perplexity", "Perplexity", true},
                                    {"accuracy", "Accuracy"},
                                    {"auc", "AUC"},
                                    {"f1", "F1"},
                                    {"iou", "IoU"},
                                    {"rmse", "RMSE", true},
                                    {"mae", "MAE", true},
                                    {"r2", "R²"},
                                    {"gradient_norm", "Gradient norm", true, true},
                                    {"loss_scale", "Loss scale", true, true},
                                    {"samples_per_s", "Samples a second", false, true},
                                    {"tokens_per_s", "Tokens a second", false, true},
                                    {"bytes_per_step", "Bytes sent a step", false, true},
                                    {"wait_ms_per_step", "Wait a step, in ms", false, true},
                                    {"staleness", "Mean staleness", false, true},
                                    {"max_staleness", "Largest staleness", false, true}};

// A further loss's figure is named as in "f1/layer".
const KnownFigure* FindFigure(const std::string& name) {
  const auto* known =
      std::ranges::find(kFigures, name.substr(0, name.find('/')), &KnownFigure::name);
  return known == std::end(kFigures) ? nullptr : known;
}

// Keeps the last point of each step.
void SortBySteps(std::vector<Point>& points) {
  std::ranges::reverse(points);
  std::ranges::stable_sort(points, {}, &Point::x);
  points.erase(std::ranges::unique(points, {}, &Point::x).begin(), points.end());
}

}  // namespace

int64_t History::last_step() const {
  int64_t step = 0;
  for (const auto& entry : last) step = std::max(step, entry.second.step);
  return step;
}

History ReadHistory(const std::filesystem::path& workspace) {
  const std::filesystem::path path = workspace / "metrics.jsonl";
  History history;
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return history;
  std::ifstream file(path);
  if (!file) throw BadInput("cannot read {}", path.string());
  std::map<std::string, size_t> places;
  for (std::string text; std::getline(file, text);) {
    std::optional<MetricsLine> line = ParseMetricsLine(text);
    if (!line || std::ranges::count(kPhases, line->phase, &KnownPhase::name) == 0) continue;
    for (const auto& [name, value] : line->values) {
      const auto [place, is_new] = places.try_emplace(name, places.size());
      if (is_new) history.figures.push_back({name});
      history.figures[place->second].by_phase[line->phase].push_back(
          {static_cast<double>(line->step), value});
    }
    MetricsLine& last = history.last[line->phase];
    if (last.phase.empty() || line->step >= last.step) last = *std::move(line);
  }
  for (History::Figure& figure : history.figures) {
    for (auto& entry : figure.by_phase) SortBySteps(entry.second);
  }
  return history;
}

void AddCurves(Element parent, const History& history, std::optional<int64_t> weights_step) {
  std::vector<Chart> of_model;
  std::vector<Chart> of_run;
  for (const History::Figure& figure : history.figures) {
    const KnownFigure* known = FindFigure(figure.name);
    Chart chart{.title = FigureTitle(figure.name),
                .x_label = "step",
                .whole_x = true,
                .may_be_log = known != nullptr && known->spans_decades};
    bool changes = false;
    for (const KnownPhase& phase : kPhases) {
      const auto points = figure.by_phase.find(phase.name);
      if (points == figure.by_phase.end()) continue;
      chart.series.push_back({phase.title, phase.colour, Series::Mark::kTrend, points->second});
      changes = changes || points->second.size() > 1;
    }
    // A figure that was measured once is no curve, and stands at the top of the page.
    if (!changes && figure.name != "loss") continue;
    if (weights_step && *weights_step < history.last_step()) {
      chart.marked_x = *weights_step;
      chart.marked_name = "these weights";
    }
    (IsOfTheRun(figure.name) ? of_run : of_model).push_back(std::move(chart));
  }
  if (of_model.empty() && of_run.empty()) return;
  const Element section = AddSection(parent, "curves", "Curves");
  const Element cards = section.Add("div", of_model.size() == 2   ? "beside"
                                           : of_model.size() == 4 ? "cards four"
                                                                  : "cards");
  for (const Chart& chart : of_model) AddChart(cards, chart);
  if (of_run.empty()) return;
  const Element more = AddFolded(section, "How the run went: speed and more").Add("div", "cards");
  for (const Chart& chart : of_run) AddChart(more, chart);
}

std::string FigureTitle(const std::string& name) {
  const KnownFigure* known = FindFigure(name);
  if (known == nullptr) return name;
  const size_t slash = name.find('/');
  return known->title + (slash == std::string::npos ? "" : " of " + name.substr(slash + 1));
}

std::string PhaseTitle(const std::string& phase) {
  const auto* known = std::ranges::find(kPhases, phase, &KnownPhase::name);
  return known == std::end(kPhases) ? phase : known->title;
}

bool IsOfTheRun(const std::string& name) {
  const KnownFigure* known = FindFigure(name);
  return known != nullptr && known->of_the_run;
}

}  // namespace lionet::report
