// The ops that move elements about: Transpose, Slice, Concat, Gather, GatherGrad, Crop, Resample
// and Widen.
#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/axes.h"
#include "backend/cpu/blocks.h"
#include "backend/cpu/routine.h"
#include "base/dtype.h"

namespace lionet::cpu {
namespace {

// Copies `rows` runs of `length` numbers. Long runs are cut up, so that even one keeps a team busy.
void CopyRuns(Team team, Numbers from, int64_t from_pitch, int64_t rows, int64_t length, Numbers to,
              int64_t to_pitch) {
  if (rows >= team.threads()) {
    team.For(rows, length, [&](Share share) {
      CopyBlock(from + share.begin * from_pitch, from_pitch, share.size(), length,
                to + share.begin * to_pitch, to_pitch);
    });
  } else {
    team.For(length, rows, [&](Share share) {
      CopyBlock(from + share.begin, from_pitch, rows, share.size(), to + share.begin, to_pitch);
    });
  }
}

// The levels of both numbers of each byte, so that one load does for the two.
constexpr auto kLevelPairs = [] {
  std::array<std::array<float, 2>, 256> pairs{};
  for (size_t byte = 0; byte < pairs.size(); ++byte) {
    pairs[byte] = {FourBitBlock::kLevels[byte & 15], FourBitBlock::kLevels[byte >> 4]};
  }
  return pairs;
}();

void WidenBlock(const FourBitBlock& block, float* __restrict to) {
  const float scale = block.scale;
  for (size_t i = 0; i < block.codes.size(); i += 2) {
    std::array<float, 4> levels;
    std::memcpy(levels.data(), &kLevelPairs[block.codes[i]], 2 * sizeof(float));
    std::memcpy(&levels[2], &kLevelPairs[block.codes[i + 1]], 2 * sizeof(float));
#pragma omp simd
    for (size_t j = 0; j < levels.size(); ++j) to[2 * i + j] = scale * levels[j];
  }
}

}  // namespace

// A stack of two-dimensional blocks, over y's last axis and one other. If x has another last axis,
// that is the other and the blocks are transposed; if not, they are copied.
Routine Plan(const op::Transpose& transpose, const Signature& signature, Team team) {
  const Axes x = DenseAxes(signature.inputs[0].shape);
  Axes from;
  for (const int axis : transpose.order) from.push_back(x[axis]);
  from = Coalesce(from);
  if (from.size() == 1) from.insert(from.begin(), Axis{});
  Shape y;
  for (const Axis& axis : from) y.push_back(axis.size);
  Axes to = DenseAxes(y);

  const Axis last = from.back();
  const bool copies = last.stride == 1;
  const auto other =
      copies ? std::ssize(from) - 2 : std::ranges::find(from, 1, &Axis::stride) - from.begin();
  const Axis from_rows = from[other];
  const int64_t to_pitch = to[other].stride;
  // The other axis is cut into strips, which become the innermost axis of the stack.
  constexpr int64_t kStrip = 64;
  const int64_t strips = CeilDiv(from_rows.size, kStrip);
  for (Axes* stack : {&from, &to}) {
    stack->back() = {strips, kStrip * (*stack)[other].stride};
    stack->erase(stack->begin() + other);
  }
  const int64_t blocks = ElementCount(y) / last.size / from_rows.size * strips;
  return {[=, types = Types(signature)](const Arguments& arguments) {
    team.For(blocks, 2 * std::min(kStrip, from_rows.size) * last.size, [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const Numbers source = types.Input(arguments, 0) + OffsetAt(from, i);
        const Numbers target = types.Output(arguments, 0) + OffsetAt(to, i);
        const int64_t rows = std::min(kStrip, from_rows.size - i % strips * kStrip);
        if (copies) {
          CopyBlock(source, from_rows.stride, rows, last.size, target, to_pitch);
        } else {
          TransposeBlock(source, last.stride, last.size, rows, target, to_pitch);
        }
      }
    });
  }};
}

Routine Plan(const op::Slice& slice, const Signature& signature, Team team) {
  return {[=, types = Types(signature), x = signature.inputs[0].shape](const Arguments& arguments) {
    const int64_t length = slice.size * x[2];
    CopyRuns(team, types.Input(arguments, 0) + slice.start * x[2], x[1] * x[2], x[0], length,
             types.Output(arguments, 0), length);
  }};
}

Routine Plan(const op::Concat& /*concat*/, const Signature& signature, Team team) {
  const Shape y = signature.outputs[0].shape;
  Shape starts = {0};
  for (const TensorType& x : signature.inputs) starts.push_back(starts.back() + x.shape[1] * y[2]);
  const auto count = std::ssize(signature.inputs);
  // Each of many inputs, such as a sequence's steps, may be too short to share out.
  const bool by_inputs = count >= 2 * team.threads() && y[0] < team.threads();
  return {[=, types = Types(signature)](const Arguments& arguments) {
    (by_inputs ? team : Team(1)).For(count, ElementCount(y) / count, [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const int64_t length = starts[i + 1] - starts[i];
        CopyRuns(by_inputs ? Team(1) : team, types.Input(arguments, i), length, y[0], length,
                 types.Output(arguments, 0) + starts[i], y[1] * y[2]);
      }
    });
  }};
}

Routine Plan(const op::Gather& /*gather*/, const Signature& signature, Team team) {
  const int64_t table_rows = signature.inputs[0].shape[0];
  const int64_t rows = signature.outputs[0].shape[0];
  const int64_t width = signature.outputs[0].shape[1];
  return {[=, types = Types(signature)](const Arguments& arguments) {
    team.For(rows, width, [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        const int64_t index = Input<int32_t>(arguments, 1)[row];
        const Numbers y = types.Output(arguments, 0) + row * width;
        if (index >= 0 && index < table_rows) {
          CopyNumbers(types.Input(arguments, 0) + index * width, width, y);
        } else {
          std::memset(y.data(), 0, y.Bytes(width));
        }
      }
    });
  }};
}

// A thread owns some rows of the table and reads all the indices, so sums go in the order of dy.
Routine Plan(const op::GatherGrad& grad, const Signature& signature, Team team) {
  const int64_t rows = signature.inputs[0].shape[0];
  const int64_t width = signature.inputs[0].shape[1];
  return {[=, types = Types(signature)](const Arguments& arguments) {
    float* table = Output(arguments, 0);
    team.For(grad.rows, width * (1 + rows / grad.rows), [&](Share share) {
      std::fill_n(table + share.begin * width, share.size() * width, 0.0F);
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t index = Input<int32_t>(arguments, 1)[row];
        if (index < share.begin || index >= share.end) continue;
        AddTo(types.Input(arguments, 0) + row * width, width, table + index * width);
      }
    });
  }};
}

// A line of the cut is a [C, width] block to transpose; a negative pitch flips it.
Routine Plan(const op::Crop& crop, const Signature& signature, Team team) {
  return {[=, types = Types(signature), x = signature.inputs[0].shape](const Arguments& arguments) {
    const int64_t channels = x[1];
    const int64_t plane = x[2] * x[3];
    const int64_t line = crop.width * channels;
    team.For(x[0], 4 * crop.height * line, [&](Share share) {
      for (int64_t image = share.begin; image < share.end; ++image) {
        const int32_t* cut = Input<int32_t>(arguments, 1) + image * 3;
        Numbers from =
            types.Input(arguments, 0) + image * channels * plane + cut[0] * x[3] + cut[1];
        const bool flip = cut[2] != 0;
        Numbers to = types.Output(arguments, 0) + image * crop.height * line;
        for (int64_t i = 0; i < crop.height; ++i, from += x[3], to += line) {
          if (channels == 1 && !flip) {
            CopyNumbers(from, line, to);
          } else {
            TransposeBlock(from, plane, channels, crop.width, flip ? to + (line - channels) : to,
                           flip ? -channels : channels);
          }
        }
      }
    });
  }};
}

Routine Plan(const op::Resample& /*resample*/, const Signature& signature, Team team) {
  const int64_t size = signature.inputs[2].shape[0];
  const int64_t taps = signature.inputs[2].shape[1];
  return {[=, types = Types(signature), x = signature.inputs[0].shape](const Arguments& arguments) {
    const int64_t inner = x[2];
    team.For(x[0] * size, (taps + 1) * inner, [&](Share share) {
      for (int64_t row = share.begin; row < share.end;) {
        const int64_t i = row % size;
        const int64_t rows = std::min(size - i, share.end - row);
        WeighRows(types.Input(arguments, 0) + row / size * x[1] * inner,
                  Input<int32_t>(arguments, 1) + i, Input(arguments, 2) + i * taps, taps, rows,
                  inner, types.Output(arguments, 0) + row * inner);
        row += rows;
      }
    });
  }};
}

Routine Plan(const op::Widen& /*widen*/, const Signature& signature, Team team) {
  constexpr int64_t kRun = FourBitBlock::kNumbers;
  const DType type = signature.inputs[0].dtype;
  const int64_t count = signature.outputs[0].elements();
  return {[=, types = Types(signature)](const Arguments& arguments) {
    team.For(CeilDiv(count, kRun), kRun, [&](Share share) {
      const int64_t first = share.begin * kRun;
      const int64_t end = std::min(share.end * kRun, count);
      const Numbers y = types.Output(arguments, 0);
      if (type == DType::kBfloat16) {
        return CopyNumbers(types.Input(arguments, 0) + first, end - first, y + first);
      }
      std::array<float, 16 * kRun> floats;
      const auto* block = Input<FourBitBlock>(arguments, 0) + share.begin;
      for (int64_t i = first; i < end; i += std::ssize(floats)) {
        const int64_t size = std::min<int64_t>(floats.size(), end - i);
        const bool is_direct = !y.narrow() && size % kRun == 0;
        float* const to = is_direct ? y.floats() + i : floats.data();
        for (int64_t j = 0; j < size; j += kRun) WidenBlock(*block++, to + j);
        if (!is_direct) CopyNumbers(to, size, y + i);
      }
    });
  }};
}

}  // namespace lionet::cpu
