#include "launch/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/logging.h"

namespace lionet {
namespace {

// Goes back to the start of the line, and erases it.
const char* EraseLine() { return isatty(STDERR_FILENO) != 0 ? "\r\033[K" : ""; }

// Not fmt::print, which throws: a terminal that has hung up must not cost the last checkpoint.
void Write(const std::string& text) { std::fputs(text.c_str(), stderr); }

std::string Clock(double seconds) {
  const int64_t whole = std::llround(seconds);
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

void Say(const std::string& line) {
  Write(EraseLine() + line + "\n");
  Log(line);
}

std::string ProgressBar(const Progress& progress, int columns) {
  const std::string figures =
      fmt::format("{}/{}  {}{:.0f} samples/s  {} left", progress.step, progress.total_steps,
                  progress.loss ? fmt::format("loss {:.4f}  ", *progress.loss) : "",
                  progress.samples_per_second, Clock(progress.seconds_left));
  const int64_t width = std::min<int64_t>(30, columns - std::ssize(figures) - 3);
  if (width < 5) return figures.substr(0, columns);
  const int64_t filled = width * progress.step / std::max<int64_t>(1, progress.total_steps);
  const std::string bar = std::string(filled, '=') + (filled < width ? ">" : "");
  return fmt::format("[{:<{}}] {}", bar, width, figures);
}

void ShowProgress(const Progress& progress) {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return;
  // The last column is left free, or the terminal would wrap.
  Write(EraseLine() + ProgressBar(progress, (size.ws_col > 0 ? size.ws_col : 80) - 1));
}

void ClearProgress() { Write(EraseLine()); }

}  // namespace lionet
