#include "backend/cpu/multiplier.h"

#include <array>
#include <cstdlib>
#include <string_view>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "backend/cpu/amx.h"
#include "backend/cpu/panel.h"
#include "base/fail.h"

namespace lionet::cpu {
namespace {

// What the CPUID instruction answers. It is all zeros on other processors.
struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

Leaf Identify([[maybe_unused]] unsigned leaf, [[maybe_unused]] unsigned subleaf) {
  Leaf answer;
#if defined(__x86_64__)
  __get_cpuid_count(leaf, subleaf, &answer.eax, &answer.ebx, &answer.ecx, &answer.edx);
#endif
  return answer;
}

bool IsAmd() {
  static const bool is_amd = Identify(0, 0).ebx == 0x68747541;  // "Auth", of "AuthenticAMD"
  return is_amd;
}

// The tiles add 8 KiB to the state of each thread, so Linux wants a process to ask for them.
bool RequestTiles() {
#if defined(__x86_64__)
  constexpr unsigned kBf16AndTiles = 1U << 22 | 1U << 24;
  constexpr int64_t kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int64_t kTileData = 18;               // XFEATURE_XTILEDATA
  return (Identify(7, 0).edx & kBf16AndTiles) == kBf16AndTiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace

const bool kHasAvx512Bf16 = (Identify(7, 1).eax & 1U << 5) != 0;

bool CanRun(Multiplier multiplier) {
  if (multiplier == Multiplier::kFloats) return true;
  if (SimdTarget().lanes < 16) return false;
  if (multiplier == Multiplier::kPairs) return kHasAvx512Bf16;
  static const bool has_tiles = RequestTiles();
  return has_tiles;
}

// On Intel's cores, VDPBF16PS multiplies half as many numbers a cycle as a float32 FMA does.
Multiplier FastestMultiplier() {
  if (CanRun(Multiplier::kTiles)) return Multiplier::kTiles;
  return CanRun(Multiplier::kPairs) && IsAmd() ? Multiplier::kPairs : Multiplier::kFloats;
}

Multiplier Bf16Multiplier() {
  const char* setting = std::getenv(kMultiplierVariable);
  if (setting == nullptr || *setting == '\0') return FastestMultiplier();
  constexpr std::array<std::string_view, 3> kWords = {"widen", "avx512", "amx"};
  for (size_t i = 0; i < kWords.size(); ++i) {
    const auto multiplier = static_cast<Multiplier>(i);
    if (kWords[i] != setting) continue;
    if (CanRun(multiplier)) return multiplier;
    throw BadInput("{} is '{}', but this machine has no {}", kMultiplierVariable, setting,
                   NameOf(multiplier));
  }
  throw BadInput("{} is '{}'; use widen, avx512 or amx", kMultiplierVariable, setting);
}

int64_t WordsOf(int64_t depth, Multiplier multiplier) {
  if (multiplier == Multiplier::kFloats) return depth;
  return RoundUp(CeilDiv(depth, 2), multiplier == Multiplier::kTiles ? kTileDepth : 1);
}

std::string NameOf(Multiplier multiplier) {
  if (multiplier == Multiplier::kFloats) return SimdTarget().name;
  return multiplier == Multiplier::kPairs ? "AVX512-BF16" : "AMX";
}

}  // namespace lionet::cpu
