// What a job's processes ask of the operating system's scheduler: the time, pauses, and threads for
// work in the background. The tests in test/simulation/ put a seeded one in its place.
#pragma once

#include <cstdint>
#include <future>
#include <string_view>

namespace lionet {

class Scheduler {
 public:
  // The calling thread's.
  static Scheduler*& Current();

  virtual ~Scheduler() = default;
  // Seconds since some fixed moment.
  virtual double Now();
  virtual void Sleep(double seconds);
  // Runs the work beside the caller, which does not wait for it.
  virtual void Detach(std::packaged_task<void()> work);
  // See base/fault_point.h.
  virtual void AtFaultPoint(std::string_view place, int64_t step);
};

inline void Sleep(double seconds) { Scheduler::Current()->Sleep(seconds); }

// Unlike that of std::async, the future does not wait for the work when it is destroyed.
template <typename Work>
auto InBackground(Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  Scheduler::Current()->Detach(std::packaged_task<void()>(std::move(task)));
  return result;
}

}  // namespace lionet
