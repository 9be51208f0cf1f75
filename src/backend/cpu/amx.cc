// The instructions are written out, because GCC's intrinsics do not tell the compiler which memory
// they read.
#include "backend/cpu/amx.h"

#include <array>
#include <cstdlib>

namespace lionet::cpu {

#if defined(__x86_64__)
namespace {

constexpr int64_t kSide = 16;

// The operand of LDTILECFG: all eight tiles are whole.
struct alignas(64) TileShapes {
  uint8_t palette = 1;
  std::array<uint8_t, 15> zeros = {};
  std::array<uint16_t, 16> row_bytes = {64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows = {16, 16, 16, 16, 16, 16, 16, 16};
};
constexpr TileShapes kShapes;

void Configure() { asm volatile("ldtilecfg %0" : : "m"(kShapes)); }
void Release() { asm volatile("tilerelease"); }

template <int kTile>
void Zero() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
void Load(const float* from, int64_t pitch) {
  asm volatile("tileloadd (%1,%2,4), %%tmm%c0" : : "i"(kTile), "r"(from), "r"(pitch) : "memory");
}

// For what is not needed again soon, and should push nothing out of L1.
template <int kTile>
void Stream(const float* from, int64_t pitch) {
  asm volatile("tileloaddt1 (%1,%2,4), %%tmm%c0" : : "i"(kTile), "r"(from), "r"(pitch) : "memory");
}

template <int kTile>
void Store(float* to, int64_t pitch) {  // NOLINT(readability-non-const-parameter)
  asm volatile("tilestored %%tmm%c0, (%1,%2,4)" : : "i"(kTile), "r"(to), "r"(pitch) : "memory");
}

template <int kSums, int kA, int kB>
void AddProduct() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
}

}  // namespace

TileSession::TileSession(bool wanted) : wanted_(wanted) {
  if (wanted_) Configure();
}

// A thread that has released its tiles is cheaper to switch.
TileSession::~TileSession() {
  if (wanted_) Release();
}

// Tiles 0 to 3 hold a square of sums for the whole depth. A step loads two tiles of a, 4 and 5, and
// two of b, 6 and 7, for four products. The rows of a stay in L1 while the panels stream from L2.
void MultiplyTiles(const TileProduct& product) {
  const auto [a, a_pitch, b, c, c_pitch, rows, depth, columns, accumulate, ahead] = product;
  const int pace = ahead == nullptr ? 0 : ahead->Pace(kTileSquare * kTileSquare * kTileDepth);
  for (int64_t row = 0; row < rows; row += kTileSquare) {
    const float* panel = b;
    for (int64_t column = 0; column < columns; column += kTileSquare) {
      float* const upper = c + row * c_pitch + column;
      float* const lower = upper + kSide * c_pitch;
      if (accumulate) {
        Load<0>(upper, c_pitch);
        Load<1>(upper + kSide, c_pitch);
        Load<2>(lower, c_pitch);
        Load<3>(lower + kSide, c_pitch);
      } else {
        Zero<0>();
        Zero<1>();
        Zero<2>();
        Zero<3>();
      }
      for (int64_t k = 0; k < depth; k += kTileDepth, panel += kTileDepth * kTileSquare) {
        Load<4>(a + row * a_pitch + k, a_pitch);
        Stream<6>(panel, kTileSquare);
        AddProduct<0, 4, 6>();
        Stream<7>(panel + kSide, kTileSquare);
        AddProduct<1, 4, 7>();
        Load<5>(a + (row + kSide) * a_pitch + k, a_pitch);
        AddProduct<2, 5, 6>();
        AddProduct<3, 5, 7>();
        if (pace > 0) ahead->Fetch(pace);
      }
      Store<0>(upper, c_pitch);
      Store<1>(upper + kSide, c_pitch);
      Store<2>(lower, c_pitch);
      Store<3>(lower + kSide, c_pitch);
    }
  }
}

#else

// No such processor is given Multiplier::kTiles.
TileSession::TileSession(bool wanted) : wanted_(wanted) {}
TileSession::~TileSession() {
  if (wanted_) std::abort();
}
void MultiplyTiles(const TileProduct& /*product*/) { std::abort(); }

#endif

}  // namespace lionet::cpu
