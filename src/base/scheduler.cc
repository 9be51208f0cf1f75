#include "base/scheduler.h"

#include <chrono>
#include <thread>

namespace lionet {

using Seconds = std::chrono::duration<double>;

Scheduler*& Scheduler::Current() {
  static auto* const kSystem = new Scheduler;  // Detached threads may outlive static objects.
  thread_local Scheduler* current = kSystem;
  return current;
}

double Scheduler::Now() {
  return Seconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Scheduler::Sleep(double seconds) { std::this_thread::sleep_for(Seconds(seconds)); }

void Scheduler::Detach(std::packaged_task<void()> work) { std::thread(std::move(work)).detach(); }

}  // namespace lionet
