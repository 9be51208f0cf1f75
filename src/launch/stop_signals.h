// Notes the signals that stop a job for the driver's loop, in place of dying of them.
#pragma once

#include <csignal>
#include <map>

namespace lionet {

// Restores the handlers from before when it is destroyed. It takes SIGINT and SIGTERM, SIGHUP
// unless that is ignored, as under nohup, and the rest of kStopSignals where they would kill. While
// it lives, writing to a closed pipe is an error like any other.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  // The latest signal, or 0.
  static int Received();
  static void ThrowIfReceived();
  // Whether Ctrl-C has been pressed twice, which asks to stop without saving.
  static bool Insistent();

 private:
  std::map<int, struct sigaction> before_;
};

}  // namespace lionet
