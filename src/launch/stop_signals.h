// Notes SIGINT, SIGTERM and SIGHUP for the driver's loop, in place of dying of them.
#pragma once

#include <csignal>
#include <map>

namespace lionet {

// Restores the handlers from before when it is destroyed. Under nohup, SIGHUP stays ignored.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  // The latest signal, or 0.
  static int Received();
  // Whether Ctrl-C has been pressed twice, which asks to stop without saving.
  static bool Insistent();

 private:
  std::map<int, struct sigaction> before_;
};

}  // namespace lionet
