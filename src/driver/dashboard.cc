#include "driver/dashboard.h"

#include <utility>
#include <vector>

#include "base/fail.h"
#include "driver/reports.h"
#include "launch/console.h"

namespace lionet {

Dashboard::Dashboard(const std::filesystem::path& workspace) {
  for (const char* run : {"train", "val", "test", "layers"}) {
    runs_.emplace(run, workspace / "tensorboard" / run);
  }
}

void Dashboard::Begin(std::optional<int64_t> resumed_step) {
  for (auto& run : runs_) run.second.DropFrom(resumed_step ? *resumed_step + 1 : -1);
  Flush();
}

void Dashboard::Add(const MetricsLine& line, const TrainingPlan& plan) {
  std::vector<Figure> figures = line.values;
  if (line.phase == "train") {
    figures.emplace_back("learning_rate", plan.rule().value().Rate(line.step));
  }
  runs_.at(line.phase).Add(line.step, figures);
  Flush();
}

void Dashboard::Add(const wire::LayerSizes& sizes) {
  std::vector<Figure> figures;
  for (int i = 0; i < sizes.names_size() && i < sizes.sizes_size(); ++i) {
    figures.emplace_back(sizes.names(i), sizes.sizes(i));
  }
  runs_.at("layers").Add(sizes.step(), figures);
  Flush();
}

void Dashboard::Flush() {
  std::optional<std::string> problem;
  for (auto& run : runs_) {
    try {
      run.second.Flush();
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  if (!std::exchange(warned_, problem.has_value()) && problem) {
    PrintLine(
        fmt::format("Warning: {}. TensorBoard's curves wait until that works again", *problem));
  }
}

}  // namespace lionet
