// Forward ops in float64, on the host.
#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <numeric>

#include "graph/attention.h"
#include "lionet/random.h"
#include "runtime/op_cases/list.h"

namespace lionet {
namespace {

using Results = std::array<std::vector<double>, 2>;

// Dropout's factor.
double Keep(const op::Attention& attention, const HostTensor& counter, int64_t sequence,
            int64_t element) {
  if (attention.dropout == 0) return 1;
  const auto word = [&](int i) {
    return static_cast<uint32_t>(static_cast<int32_t>(counter.values[i]));
  };
  const uint64_t key = (uint64_t{word(1)} << 32 | word(0)) ^ attention.stream;
  const uint32_t bits =
      Threefry(key, static_cast<uint32_t>(element), static_cast<uint32_t>(word(2) + sequence))[0];
  return UnitInterval(bits) < attention.dropout ? 0 : 1 / (1.0 - attention.dropout);
}

Results Attend(const OpCase& forward) {
  const std::vector<HostTensor> inputs = forward.MakeInputs();
  const AttentionLayout at(forward.op, forward.MakeSignature().inputs);
  std::vector<double> log_sums(at.sequences * at.q.heads * at.q.steps);
  std::vector<double> y(log_sums.size() * at.depth);
  for (int64_t row = 0; row < std::ssize(log_sums); ++row) {
    const int64_t n = row / at.q.steps / at.q.heads;
    const int64_t h = row / at.q.steps % at.q.heads;
    const int64_t i = row % at.q.steps;
    const auto of = [&](const AttentionLayout::Part& part, int64_t step) {
      return &inputs[part.input].values[part.At(n, step, h * part.heads / at.q.heads)];
    };
    const auto power = [&](int64_t j) {
      return std::exp(at.settings.scale *
                      std::inner_product(of(at.q, i), of(at.q, i) + at.depth, of(at.k, j), 0.0));
    };
    const std::vector<int64_t> keys = SeenKeys(at, inputs, n, i);
    double total = 0;
    for (const int64_t j : keys) total += power(j);
    log_sums[row] = keys.empty() ? 0 : std::log(total);
    for (const int64_t j : keys) {
      const double p = power(j) / total *
                       Keep(at.settings, inputs.back(), n, (h * at.q.steps + i) * at.k.steps + j);
      for (int64_t d = 0; d < at.depth; ++d) y[at.y.At(n, i, h) + d] += p * of(at.v, j)[d];
    }
  }
  return {y, log_sums};
}

}  // namespace

std::vector<std::pair<int64_t, int64_t>> RealCells(const Window& window, const Shape& x,
                                                   const Shape& y, int64_t output) {
  std::vector<std::pair<int64_t, int64_t>> cells;
  for (int64_t tap = 0; tap < ElementCount(window.size); ++tap) {
    int64_t place = output / y.back();
    int64_t element = output % y.back();
    int64_t step = x.back();
    int64_t rest = tap;
    bool real = true;
    for (size_t i = window.size.size(); i-- > 0;) {
      const int64_t cell = place % y[i + 1] * window.stride[i] - window.pad[i] +
                           rest % window.size[i] * window.dilation[i];
      real = real && cell >= 0 && cell < x[i + 1];
      element += cell * step;
      step *= x[i + 1];
      place /= y[i + 1];
      rest /= window.size[i];
    }
    if (real) cells.emplace_back(tap, element + place * step);
  }
  return cells;
}

double Moment(const CaseInput& x, int64_t column, double around, int power) {
  const Shape& shape = x.type.shape;
  double sum = 0;
  for (int64_t row = 0; row < shape[0]; ++row) {
    sum += std::pow(x.value(row * shape[1] + column) - around, power);
  }
  return sum / static_cast<double>(shape[0]);
}

std::vector<int64_t> SeenKeys(const AttentionLayout& at, const std::vector<HostTensor>& inputs,
                              int64_t n, int64_t i) {
  const auto entry = [&](int input, int64_t index) {
    return std::llround(inputs[input].values[index]);
  };
  const int64_t place =
      i + (at.offset ? std::clamp<int64_t>(entry(*at.offset, 0), 0, at.k.steps - at.q.steps) : 0);
  std::vector<int64_t> keys;
  for (int64_t j = 0; j < (at.settings.causal ? std::min(place + 1, at.k.steps) : at.k.steps);
       ++j) {
    const int64_t key = n * at.k.steps + j;
    if (at.segments && j > 0 && entry(*at.segments, key) != entry(*at.segments, key - 1)) {
      if (j > place) break;
      keys.clear();
    }
    if ((at.settings.window == 0 || std::abs(place - j) < at.settings.window) &&
        (!at.lengths || j == 0 || j < entry(*at.lengths, n)) &&
        (!at.mask || entry(*at.mask, key) != 0)) {
      keys.push_back(j);
    }
  }
  return keys;
}

std::array<CaseInput, 2> AttentionResults(const OpCase& forward) {
  struct Memo {
    std::once_flag once;
    Results results;
  };
  const auto memo = std::make_shared<Memo>();
  const auto result = [&](size_t output) {
    return CaseInput{forward.MakeSignature().outputs[output], [=](int64_t i) {
                       std::call_once(memo->once, [&] { memo->results = Attend(forward); });
                       return memo->results.at(output)[i];
                     }};
  };
  return {result(0), result(1)};
}

}  // namespace lionet
