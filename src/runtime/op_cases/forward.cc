// Forward ops in float64, on the host.
#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <numeric>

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

Results Attend(const op::Attention& attention, const std::vector<HostTensor>& inputs) {
  const Shape& shape = inputs[0].type.shape;
  const int64_t steps = shape[0];
  const int64_t heads = shape[3];
  const int64_t width = shape[4];
  std::vector<double> y(inputs[0].values.size() / 3);
  std::vector<double> log_sums(shape[1] * heads * steps);
  for (int64_t row = 0; row < std::ssize(log_sums); ++row) {
    const int64_t n = row / steps / heads;
    const int64_t h = row / steps % heads;
    const int64_t i = row % steps;
    const auto part = [&](int64_t step, int which) {
      return &inputs[0].values[(((step * shape[1] + n) * 3 + which) * heads + h) * width];
    };
    int64_t keys = attention.causal ? i + 1 : steps;
    if (attention.masked) keys = std::clamp<int64_t>(std::llround(inputs[1].values[n]), 1, keys);
    std::vector<double> powers(keys);
    for (int64_t j = 0; j < keys; ++j) {
      powers[j] = std::exp(attention.scale *
                           std::inner_product(part(i, 0), part(i, 0) + width, part(j, 1), 0.0));
    }
    const double total = std::accumulate(powers.begin(), powers.end(), 0.0);
    log_sums[row] = std::log(total);
    for (int64_t j = 0; j < keys; ++j) {
      const double p =
          powers[j] / total * Keep(attention, inputs.back(), n, (h * steps + i) * steps + j);
      for (int64_t d = 0; d < width; ++d) {
        y[((i * shape[1] + n) * heads + h) * width + d] += p * part(j, 2)[d];
      }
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

std::array<CaseInput, 2> AttentionResults(const OpCase& forward) {
  struct Memo {
    std::once_flag once;
    Results results;
  };
  const auto memo = std::make_shared<Memo>();
  const auto result = [&](size_t output) {
    return CaseInput{forward.MakeSignature().outputs[output], [=](int64_t i) {
                       std::call_once(memo->once, [&] {
                         memo->results =
                             Attend(std::get<op::Attention>(forward.op), forward.MakeInputs());
                       });
                       return memo->results.at(output)[i];
                     }};
  };
  return {result(0), result(1)};
}

}  // namespace lionet
