#include "launch/stop_signals.h"

#include <atomic>
#include <chrono>

#include "base/signals.h"
#include "lionet/run.h"

namespace lionet {
namespace {

using Clock = std::chrono::steady_clock;

// A wrapper such as `timeout` passes SIGINT on to a process that also gets it through its group.
// So a second one counts only if the terminal sent both, or if it comes this much later.
constexpr std::chrono::seconds kEchoTime(1);

// A handler has nowhere else to leave word.
std::atomic<int> received = 0;
std::atomic<int> key_presses = 0;
std::atomic<Clock::rep> first_interrupt = 0;
std::atomic<bool> insistent = false;

void Note(int signal, siginfo_t* origin, void* /*context*/) {
  if (signal == SIGPIPE) return;
  received = signal;
  if (signal != SIGINT) return;
  const Clock::rep now = Clock::now().time_since_epoch().count();
  Clock::rep first = 0;
  const bool late = !first_interrupt.compare_exchange_strong(first, now) &&
                    Clock::duration(now - first) > kEchoTime;
  if (late || (origin->si_code == SI_KERNEL && ++key_presses > 1)) insistent = true;
}

}  // namespace

StopSignals::StopSignals() {
  received = 0;
  key_presses = 0;
  first_interrupt = 0;
  insistent = false;
  struct sigaction action {};
  action.sa_sigaction = Note;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  const auto take = [&](int signal) {
    struct sigaction before {};
    sigaction(signal, nullptr, &before);
    if (signal == SIGINT || signal == SIGTERM || before.sa_handler == SIG_DFL ||
        (signal == SIGHUP && before.sa_handler != SIG_IGN)) {
      sigaction(signal, &action, &before_[signal]);
    }
  };
  for (const int signal : kStopSignals) take(signal);
  take(SIGPIPE);  // Not SIG_IGN, which the programs that this one starts would inherit.
}

StopSignals::~StopSignals() {
  for (const auto& [signal, action] : before_) sigaction(signal, &action, nullptr);
}

int StopSignals::Received() { return received; }

void StopSignals::ThrowIfReceived() {
  if (received != 0) throw Interrupted(received);
}

bool StopSignals::Insistent() { return insistent; }

}  // namespace lionet
