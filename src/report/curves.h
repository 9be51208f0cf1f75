// A run's metrics.jsonl, as a chart for each figure.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "report/chart.h"
#include "store/workspace.h"

namespace lionet::report {

struct History {
  struct Figure {
    std::string name;
    std::map<std::string, std::vector<Point>> by_phase{};  // One point a step, rising.
  };
  std::vector<Figure> figures;              // In the order in which they first appear.
  std::map<std::string, MetricsLine> last;  // By phase: the line of the latest step.

  int64_t last_step() const;
};

// Empty if there is no such file. It takes no lock, and passes over any line that is not a whole
// report, as the last of a running job may be. Of two lines of one phase and step, the later
// counts.
History ReadHistory(const std::filesystem::path& workspace);

// `weights_step` is pointed out, unless the curves end there.
void AddCurves(Element parent, const History& history, std::optional<int64_t> weights_step);

// How the page names a figure or a phase: "AUC" for "auc", "validation" for "val".
std::string FigureTitle(const std::string& name);
std::string PhaseTitle(const std::string& phase);

// Whether the figure tells how the run went, as its speed does, and not how good the model is.
bool IsOfTheRun(const std::string& name);

}  // namespace lionet::report
