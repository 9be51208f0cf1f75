#include "launch/stop_signals.h"

#include <atomic>

namespace lionet {
namespace {

// A handler has nowhere else to leave word.
std::atomic<int> received = 0;
std::atomic<int> interrupts = 0;

void Note(int signal) {
  received = signal;
  if (signal == SIGINT) ++interrupts;
}

}  // namespace

StopSignals::StopSignals() {
  received = 0;
  interrupts = 0;
  struct sigaction action {};
  action.sa_handler = Note;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    sigaction(signal, nullptr, &before_[signal]);
    if (signal != SIGHUP || before_[signal].sa_handler != SIG_IGN) {
      sigaction(signal, &action, nullptr);
    }
  }
}

StopSignals::~StopSignals() {
  for (const auto& [signal, action] : before_) sigaction(signal, &action, nullptr);
}

int StopSignals::Received() { return received; }

bool StopSignals::Insistent() { return interrupts > 1; }

}  // namespace lionet
