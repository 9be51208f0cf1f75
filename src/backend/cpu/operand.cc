#include "backend/cpu/operand.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/blocks.h"

namespace lionet::cpu {

Region Operand::Under(Share lines, Share range) const {
  if (patches != nullptr || lines.size() <= 0 || range.size() <= 0) return {};
  const auto in_floats = [&](int64_t count) { return CeilDiv<int64_t>(data.Bytes(count), 4); };
  return {(data + (lines.begin * pitch + range.begin)).floats(), in_floats(pitch), lines.size(),
          in_floats(range.size())};
}

void Operand::Read(Share lines, Share range, Numbers to, int64_t to_pitch) const {
  if (patches != nullptr) return patches->Gather(data, lines, range, to, to_pitch);
  CopyBlock(data + (lines.begin * pitch + range.begin), pitch, lines.size(), range.size(), to,
            to_pitch);
}

void Operand::PackAlong(Share lines, Share depth, int64_t words, float* to,
                        int64_t to_pitch) const {
  const Numbers numbers(to, pairs);
  const int64_t a_word = pairs ? 2 : 1;
  Read(lines, depth, numbers, a_word * to_pitch);
  const int64_t missing = a_word * words - depth.size();
  for (int64_t i = 0; i < lines.size() && missing > 0; ++i) {
    std::memset((numbers + (i * a_word * to_pitch + depth.size())).data(), 0,
                numbers.Bytes(missing));
  }
}

void Operand::PackTurned(Share depth, const Packed& to, float* spare) const {
  const Numbers start = data + depth.begin;
  const bool is_words = pairs ? depth.size() == 2 * to.depth && pitch % 2 == 0 &&
                                    reinterpret_cast<uintptr_t>(start.data()) % sizeof(float) == 0
                              : !data.narrow();
  for (const Panel& panel : to.panels) {
    if (patches == nullptr && is_words) {
      to.Pack(panel, start.floats(), pairs ? pitch / 2 : pitch, true);
      continue;
    }
    const int64_t spare_pitch = RoundUp(to.depth, kLine);
    PackAlong({0, panel.column, panel.column + panel.width}, depth, to.depth, spare, spare_pitch);
    TransposeBlock(spare, spare_pitch, panel.width, to.depth, to.Of(panel), panel.pitch);
  }
}

// A few lines go to all the panels before the next do, so that each is read from end to end.
void Operand::PackAcross(Share depth, int64_t origin, const Packed& to, float* spare) const {
  const int64_t words = patches == nullptr && to.panels.size() == 1 ? to.depth : 16;
  const int64_t a_word = pairs ? 2 : 1;
  const Share range = {0, origin + to.panels[0].column,
                       origin + to.panels.back().column + to.panels.back().width};
  for (int64_t word = 0; word < to.depth; word += words) {
    const Share lines = depth.From(a_word * word).First(a_word * words);
    Numbers from(spare, pairs);
    int64_t from_pitch = RoundUp(range.size(), kLine);
    if (patches != nullptr) {
      Read(lines, range, from, from_pitch);
    } else {
      from = data + (lines.begin * pitch + range.begin);
      from_pitch = pitch;
    }
    for (const Panel& panel : to.panels) {
      const Numbers block = from + (panel.column - to.panels[0].column);
      float* const target = to.Of(panel) + word * panel.pitch;
      if (pairs) {
        PairRows(block.halves(), from_pitch, lines.size(), panel.width, target, panel.pitch,
                 std::min(words, to.depth - word));
      } else {
        CopyBlock(block, from_pitch, lines.size(), panel.width, target, panel.pitch);
      }
    }
  }
}

}  // namespace lionet::cpu
