#include "launch/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "base/logging.h"
#include "launch/print_queue.h"
#include "launch/stop_signals.h"

namespace lionet {
namespace {

// Goes back to the start of the line, and erases it.
const char* EraseLine() { return isatty(STDERR_FILENO) != 0 ? "\r\033[K" : ""; }

// As after 2>&1. One queue then serves both, which keeps their order.
bool StreamsAreOne() {
  struct stat output {};
  struct stat error {};
  return fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &error) == 0 &&
         output.st_dev == error.st_dev && output.st_ino == error.st_ino;
}

PrintQueue& QueueOf(int descriptor) {
  static PrintQueue output(STDOUT_FILENO);
  static PrintQueue error(STDERR_FILENO);
  [[maybe_unused]] static const int kRegistered = std::atexit(FlushConsole);
  return descriptor == STDOUT_FILENO && !StreamsAreOne() ? output : error;
}

std::string Clock(double seconds) {
  const int64_t whole = std::llround(seconds);
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

void PrintLine(const std::string& line) {
  PrintTo(STDERR_FILENO, EraseLine() + line + "\n");
  Log(line);
}

void PrintTo(int descriptor, std::string text) { QueueOf(descriptor).Add(std::move(text)); }

// Whoever has sent a signal is waiting for the end.
void FlushConsole() {
  const double patience_seconds = StopSignals::Received() != 0 ? 2 : 5;
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    QueueOf(descriptor).Flush(patience_seconds);
  }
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
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || !QueueOf(STDERR_FILENO).empty()) return;
  // The last column is left free, or the terminal would wrap.
  PrintTo(STDERR_FILENO,
          EraseLine() + ProgressBar(progress, (size.ws_col > 0 ? size.ws_col : 80) - 1));
}

void ClearProgress() { PrintTo(STDERR_FILENO, EraseLine()); }

}  // namespace lionet
