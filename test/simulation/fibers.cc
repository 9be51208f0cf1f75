#include "simulation/fibers.h"

#include <cxxabi.h>
#include <glog/logging.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>

// AddressSanitizer must be told of each change of stack. Without it, these two are null.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* stack, size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** stack, size_t* bytes);
}
// NOLINTEND(readability-identifier-naming)

namespace lionet {
namespace {

constexpr size_t kStackBytes = 1 << 20;
constexpr size_t kGuardBytes = 64 << 10;

// The C++ ABI's record of a thread's exceptions in hand. A fiber may wait inside a `catch`, so each
// needs its own.
struct Exceptions {
  void* caught = nullptr;
  unsigned uncaught = 0;
};

// Fresh pages are slow to fill, so a stack serves one fiber after another.
thread_local std::vector<void*> spare_stacks;
thread_local Fibers* running = nullptr;

void* TakeStack() {
  if (spare_stacks.empty()) {
    void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    PCHECK(stack != MAP_FAILED && mprotect(stack, kGuardBytes, PROT_NONE) == 0);
    return stack;
  }
  void* stack = spare_stacks.back();
  spare_stacks.pop_back();
  return stack;
}

}  // namespace

struct Fibers::Fiber {
  void SwitchTo(Fiber& next) {
    void* const record = abi::__cxa_get_globals();
    std::memcpy(&exceptions, record, sizeof exceptions);
    std::memcpy(record, &next.exceptions, sizeof exceptions);
    void* saved = nullptr;
    if (__sanitizer_start_switch_fiber != nullptr) {
      __sanitizer_start_switch_fiber(ended ? nullptr : &saved, next.stack, next.stack_bytes);
    }
    swapcontext(&context, &next.context);
    if (__sanitizer_finish_switch_fiber != nullptr) {
      __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
    }
  }

  std::function<void()> body;
  ucontext_t context{};
  const void* stack = nullptr;
  size_t stack_bytes = kStackBytes;
  Exceptions exceptions;
  double wakes_at = 0;
  bool ended = false;
};

Fibers::Fibers() { fibers_.push_back(std::make_unique<Fiber>()); }

Fibers::~Fibers() = default;

int Fibers::Start(std::function<void()> body) {
  const auto number = static_cast<int>(fibers_.size());
  Fiber& fiber = *fibers_.emplace_back(std::make_unique<Fiber>());
  fiber.body = std::move(body);
  fiber.wakes_at = now_;
  PCHECK(getcontext(&fiber.context) == 0);
  fiber.stack = fiber.context.uc_stack.ss_sp = TakeStack();
  fiber.context.uc_stack.ss_size = kStackBytes;
  makecontext(&fiber.context, Enter, 0);
  waiting_.emplace(now_, number);
  return number;
}

void Fibers::Enter() {
  Fiber& caller = *running->fibers_[0];
  Fiber& fiber = *running->fibers_[running->current_];
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(nullptr, &caller.stack, &caller.stack_bytes);
  }
  std::exchange(fiber.body, nullptr)();
  fiber.ended = true;
  fiber.SwitchTo(caller);
}

void Fibers::Run() {
  running = this;
  while (!waiting_.empty()) {
    std::tie(now_, current_) = waiting_.extract(waiting_.begin()).value();
    Fiber& fiber = *fibers_[current_];
    fibers_[0]->SwitchTo(fiber);
    if (fiber.ended) spare_stacks.push_back(const_cast<void*>(fiber.stack));
  }
  current_ = 0;
}

void Fibers::WaitUntil(double time) {
  Fiber& fiber = *fibers_[current_];
  fiber.wakes_at = std::max(time, now_);
  if (waiting_.empty() || fiber.wakes_at < waiting_.begin()->first) {
    now_ = fiber.wakes_at;
    return;
  }
  waiting_.emplace(fiber.wakes_at, current_);
  fiber.SwitchTo(*fibers_[0]);
}

void Fibers::WakeBy(int fiber, double time) {
  double& wakes_at = fibers_[fiber]->wakes_at;
  if (time >= wakes_at || waiting_.erase({wakes_at, fiber}) == 0) return;
  wakes_at = std::max(time, now_);
  waiting_.emplace(wakes_at, fiber);
}

}  // namespace lionet
