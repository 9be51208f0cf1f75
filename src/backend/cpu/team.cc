#include "backend/cpu/team.h"

#include <omp.h>

#include <atomic>
#include <exception>
#include <thread>

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

#include "base/arithmetic.h"

namespace lionet::cpu {
namespace {

#if defined(__SSE__)
constexpr uintptr_t kFlushBits = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero
uintptr_t ReadMode() { return _mm_getcsr(); }
void WriteMode(uintptr_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uintptr_t kFlushBits = 1 << 24;  // FPCR.FZ
uintptr_t ReadMode() {
  uintptr_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void WriteMode(uintptr_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#elif defined(__arm__) && defined(__ARM_FP)
constexpr uintptr_t kFlushBits = 1 << 24;  // FPSCR.FZ
uintptr_t ReadMode() {
  uintptr_t mode = 0;
  asm volatile("vmrs %0, fpscr" : "=r"(mode));
  return mode;
}
void WriteMode(uintptr_t mode) { asm volatile("vmsr fpscr, %0" : : "r"(mode)); }
#else
constexpr uintptr_t kFlushBits = 0;
uintptr_t ReadMode() { return 0; }
void WriteMode(uintptr_t /*mode*/) {}
#endif

// A number on a cache line of its own, and on a pair of them, as Intel's cores fetch by pairs.
struct alignas(128) Counter {
  std::atomic<int> value = 0;
};

// The one that is awaited may be waiting for this very core.
void AwaitChange(const Counter& counter, int old) {
  constexpr int kPatience = 4096;
  for (int turn = 0; counter.value.load(std::memory_order_acquire) == old;) {
    if (turn == kPatience) {
      std::this_thread::yield();
      continue;
    }
    ++turn;
#if defined(__SSE__)
    _mm_pause();
#endif
  }
}

struct Loop {
  int64_t count = 0;
  int shares = 0;  // 0 sends the crew home.
  const void* body = nullptr;
  void (*call)(const void*, Share) = nullptr;
};

// The threads of one parallel region. The first leads, and the others wait for its loops.
class Crew {
 public:
  explicit Crew(int threads) : done_(threads) {}

  // `threads` is how many OpenMP has granted.
  void Lead(const Loop& loop, int threads) {
    loop_ = loop;
    const int before = begun_.value.load(std::memory_order_relaxed);
    begun_.value.store(before ^ 1, std::memory_order_release);
    RunShares(0, threads);
    for (int thread = 1; thread < threads; ++thread) AwaitChange(done_[thread], before);
  }

  void Follow(int thread, int threads) {
    const FlushDenormals flush;
    for (int seen = 0, shares = 1; shares > 0;) {
      AwaitChange(begun_, seen);
      shares = loop_.shares;
      RunShares(thread, threads);
      done_[thread].value.store(seen ^= 1, std::memory_order_release);
    }
  }

 private:
  void RunShares(int thread, int threads) const {
    for (int index = thread; index < loop_.shares; index += threads) {
      loop_.call(loop_.body, Cut(loop_.count, loop_.shares, index));
    }
  }

  Loop loop_;
  std::vector<Counter> done_;
  Counter begun_;  // It flips with each loop, and each thread's `done_` follows it.
};

thread_local Crew* led_crew = nullptr;
thread_local int64_t forks = 0;
thread_local int64_t foreign_regions = 0;

void RunWithCrew(int threads, const std::function<void()>& work) {
  Crew crew(threads);
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  if (omp_get_thread_num() > 0) {
    crew.Follow(omp_get_thread_num(), omp_get_num_threads());
  } else {
    led_crew = &crew;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    led_crew = nullptr;
    crew.Lead({}, omp_get_num_threads());
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

uintptr_t FlushDenormals::Begin() {
  const uintptr_t mode = ReadMode();
  WriteMode(mode | kFlushBits);
  return mode;
}

void FlushDenormals::Restore(uintptr_t mode) { WriteMode(mode); }

// The whole team is asked for even if there are fewer shares, because libgomp ends the threads that
// a smaller team leaves out. If OpenMP grants fewer threads, they take the shares in turn.
void Team::Fork(int64_t count, int shares, const void* body,
                void (*call)(const void*, Share)) const {
  ++forks;
  if (led_crew != nullptr) {
    const FlushDenormals flush;
    return led_crew->Lead({count, shares, body, call}, omp_get_num_threads());
  }
#pragma omp parallel for num_threads(threads_) schedule(static, 1)
  for (int index = 0; index < shares; ++index) {
    const FlushDenormals flush;
    call(body, Cut(count, shares, index));
  }
}

std::function<void()> Team::Capture(std::function<void()> work) const {
  constexpr int64_t kLeastLoops = 4;
  return [threads = threads_, work = std::move(work), pays = false]() mutable {
    if (pays && led_crew == nullptr) return RunWithCrew(threads, work);
    const int64_t earlier_forks = forks;
    const int64_t earlier_regions = foreign_regions;
    work();
    pays = forks - earlier_forks >= kLeastLoops && foreign_regions == earlier_regions;
  };
}

void Team::NoteForeignRegion() { ++foreign_regions; }

// A half, a quarter, an eighth and two sixteenths, as far as those are large enough.
Deck::Deck(Team team, int64_t items, int64_t cost, int64_t least) : team_(team) {
  constexpr int kMostHalvings = 4;
  const int threads = team.Shares(items, cost);
  least = std::max(least, CeilDiv(4 * Team::kLeastCost, std::max<int64_t>(1, cost)));
  for (int thread = 0; thread < threads; ++thread) {
    firsts_.push_back(pieces());
    Share rest = Cut(items, threads, thread);
    for (int i = 0; i < kMostHalvings && threads > 1 && rest.size() >= 2 * least; ++i) {
      pieces_.push_back({pieces(), rest.begin, rest.end - rest.size() / 2});
      rest.begin = pieces_.back().end;
    }
    pieces_.push_back({pieces(), rest.begin, rest.end});
  }
  firsts_.push_back(pieces());
}

void Deck::Deal(const std::function<void(Share, int)>& body) const {
  if (pieces() == threads()) {
    return team_.For(threads(), Team::kLeastCost,
                     [&](Share own) { body(pieces_[own.index], own.index); });
  }
  std::vector<Counter> taken(threads());
  team_.For(threads(), Team::kLeastCost, [&](Share own) {
    for (int turn = 0; turn < threads(); ++turn) {
      const int owner = (own.index + turn) % threads();
      const int count = firsts_[owner + 1] - firsts_[owner];
      // Looking first leaves the counter's cache line with all who read it.
      while (taken[owner].value.load(std::memory_order_relaxed) < count) {
        const int piece = taken[owner].value++;
        if (piece < count) body(pieces_[firsts_[owner] + piece], own.index);
      }
    }
  });
}

}  // namespace lionet::cpu
