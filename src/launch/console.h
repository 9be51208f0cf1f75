// What the driver shows on standard error: plain lines and, on a terminal, a bar below them.
// Nothing here waits for a reader, but FlushConsole.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace lionet {

// One line, in place of the bar if there is one.
void PrintLine(const std::string& line);

// Text as it is, for STDOUT_FILENO or STDERR_FILENO.
void PrintTo(int descriptor, std::string text);
// Waits for all that has been printed, as long as its reader goes on reading. It also runs at exit.
void FlushConsole();

struct Progress {
  int64_t step = 0;
  int64_t total_steps = 0;
  std::optional<double> loss;
  double samples_per_second = 0;
  double seconds_left = 0;
};

// "[=====>    ] 1200/3000  loss 0.3127  6480 samples/s  0:18 left", in at most `columns`.
std::string ProgressBar(const Progress& progress, int columns);

// Draws the bar over the last one. In a pipe or file it does nothing.
void ShowProgress(const Progress& progress);
void ClearProgress();

}  // namespace lionet
