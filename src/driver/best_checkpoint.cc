#include "driver/best_checkpoint.h"

#include <cmath>
#include <sstream>

#include "lionet/error.h"
#include "metrics/direction.h"

namespace lionet {
namespace {

constexpr const char* kMetricKey = "keep_best";
constexpr const char* kValidationKey = "validation";

}  // namespace

std::optional<double> FiniteFigure(const MetricsLine& line, const std::string& metric) {
  for (const auto& [name, figure] : line.values) {
    if (name == metric && std::isfinite(figure)) return figure;
  }
  return std::nullopt;
}

std::optional<BestRecord> ReadBestRecord(const std::filesystem::path& path,
                                         const Workspace& workspace) {
  if (!IsThere(path)) return std::nullopt;
  std::map<std::string, std::string> metadata;
  try {
    metadata = OpenTensors(path).metadata;
  } catch (const Error&) {
    return BestRecord{};
  }
  BestRecord record{std::nullopt, metadata[kMetricKey], BestValidation(metadata)};
  if (int64_t step = 0; std::istringstream(metadata["step"]) >> step) record.step = step;
  if (!record.validation && record.step && path == workspace.BestCheckpointPath()) {
    const std::map<int64_t, MetricsLine> history = workspace.History("val");
    if (history.contains(*record.step)) record.validation = history.at(*record.step);
  }
  return record;
}

void AddBestRecord(const std::string& metric, const MetricsLine& validation, Metadata& metadata) {
  metadata[kMetricKey] = metric;
  metadata[kValidationKey] = ToJson(validation);
}

std::optional<MetricsLine> BestValidation(const Metadata& metadata) {
  const auto found = metadata.find(kValidationKey);
  return found == metadata.end() ? std::nullopt : ParseMetricsLine(found->second);
}

bool Beats(const JobProto& job, const MetricsLine& line, const std::optional<MetricsLine>& other) {
  const std::optional<double> figure = FiniteFigure(line, job.keep_best());
  const std::optional<double> bar = FiniteFigure(other.value_or(MetricsLine()), job.keep_best());
  if (!figure || !bar) return figure.has_value();
  return LowerIsBetter(job) ? *figure < *bar : *figure > *bar;
}

}  // namespace lionet
