// Functions that take turns on one thread, in virtual time. Time passes only when all of them wait,
// and then jumps to the end of the first wait.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <utility>
#include <vector>

namespace lionet {

class Fibers {
 public:
  Fibers();
  ~Fibers();

  double now() const { return now_; }
  // The number of the fiber that is running.
  int current() const { return current_; }

  // Returns the new fiber's number. `body` must not throw.
  int Start(std::function<void()> body);
  // Returns when all fibers have ended.
  void Run();

  // For the running fiber.
  void WaitUntil(double time);
  // Cuts the fiber's wait short, if it would last beyond `time`.
  void WakeBy(int fiber, double time);

 private:
  struct Fiber;

  static void Enter();

  double now_ = 0;
  int current_ = 0;
  std::vector<std::unique_ptr<Fiber>> fibers_;  // The first stands for the caller of Run.
  std::set<std::pair<double, int>> waiting_;    // The end of each wait, and whose it is.
};

}  // namespace lionet
