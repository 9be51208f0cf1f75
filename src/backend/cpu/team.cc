#include "backend/cpu/team.h"

#include <atomic>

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
#pragma omp parallel for num_threads(threads_) schedule(static, 1)
  for (int index = 0; index < shares; ++index) {
    const FlushDenormals flush;
    call(body, Cut(count, shares, index));
  }
}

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
  std::vector<std::atomic<int>> taken(threads());
  team_.For(threads(), Team::kLeastCost, [&](Share own) {
    for (int turn = 0; turn < threads(); ++turn) {
      const int owner = (own.index + turn) % threads();
      const auto take = [&] { return firsts_[owner] + taken[owner]++; };
      for (int piece = take(); piece < firsts_[owner + 1]; piece = take()) {
        body(pieces_[piece], own.index);
      }
    }
  });
}

}  // namespace lionet::cpu
