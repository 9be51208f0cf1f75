// One self-contained HTML page on a run, as docs/report.md describes it.
#pragma once

#include <optional>
#include <string>

#include "lionet/run.h"

namespace lionet {

// Each member is the command-line option of the same name.
struct ReportOptions {
  RunOptions run{};
  TestData data{};  // --input and --labels
  std::string output{};
  std::optional<int> worst{};
  bool curves_only = false;
};

void WriteReport(const ReportOptions& options);

}  // namespace lionet
