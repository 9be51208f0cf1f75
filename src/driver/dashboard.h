// Hands a job's figures to those who watch it: TensorBoard, and the calling program.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "comm/messages.pb.h"
#include "lionet/run.h"
#include "store/event_file.h"
#include "store/workspace.h"
#include "train/model.h"

namespace lionet {

// A file that cannot be written costs a warning, and never the job.
class Dashboard {
 public:
  Dashboard(const std::filesystem::path& workspace, std::function<void(const Metrics&)> on_metrics);

  // Drops what earlier runs wrote after the step that this one resumes at; without one, all of it.
  void Begin(std::optional<int64_t> resumed_step);
  void Add(const MetricsLine& line, const Model& model);
  void Add(const wire::LayerSizes& sizes);

 private:
  void Flush();

  std::function<void(const Metrics&)> on_metrics_;
  std::map<std::string, EventFile> runs_;
  bool warned_ = false;
};

}  // namespace lionet
