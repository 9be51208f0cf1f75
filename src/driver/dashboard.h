// Hands a job's figures to TensorBoard.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "comm/messages.pb.h"
#include "store/event_file.h"
#include "store/workspace.h"
#include "train/training_plan.h"

namespace lionet {

// A file that cannot be written costs a warning, and never the job.
class Dashboard {
 public:
  explicit Dashboard(const std::filesystem::path& workspace);

  // Drops what earlier runs wrote after the step that this one resumes at; without one, all of it.
  void Begin(std::optional<int64_t> resumed_step);
  void Add(const MetricsLine& line, const TrainingPlan& plan);
  void Add(const wire::LayerSizes& sizes);

 private:
  void Flush();

  std::map<std::string, EventFile> runs_;
  bool warned_ = false;
};

}  // namespace lionet
