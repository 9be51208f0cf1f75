// What a best.safetensors records of the validation that made it the best. As the file itself
// holds that, it outlasts a move, a lost metrics.jsonl and a change of `keep_best`.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "lionet/job.pb.h"
#include "store/checkpoint.h"
#include "store/workspace.h"

namespace lionet {

struct BestRecord {
  std::optional<int64_t> step;            // Absent if the file is not Lionet's, or is damaged.
  std::string metric;                     // Empty in a file that has no record.
  std::optional<MetricsLine> validation;  // Without a record, from the workspace's metrics.
};

// Nothing if there is no such file.
std::optional<BestRecord> ReadBestRecord(const std::filesystem::path& path,
                                         const Workspace& workspace);
void AddBestRecord(const std::string& metric, const MetricsLine& validation, Metadata& metadata);
// Nothing unless the checkpoint with this metadata was chosen as the best.
std::optional<MetricsLine> BestValidation(const Metadata& metadata);

std::optional<double> FiniteFigure(const MetricsLine& line, const std::string& metric);
// Whether the line has a finite figure of the job's `keep_best` that is better than any of `other`.
bool Beats(const JobProto& job, const MetricsLine& line, const std::optional<MetricsLine>& other);

}  // namespace lionet
