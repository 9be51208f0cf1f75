#include "cli/bench_blas.h"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdio>
#include <limits>
#include <span>

#include "base/fail.h"
#include "lionet/random.h"
#include "runtime/devices.h"

namespace lionet {
namespace {

using Floats = std::vector<float>;

// Whole numbers from -7 to 7. Their products and sums are exact in any order and under any
// precision, so that a result is either right or wrong.
Floats SmallNumbers(int64_t count, uint64_t seed) {
  Floats values(static_cast<size_t>(count));
  uint64_t bits = 0;
  for (size_t i = 0; i < values.size(); ++i, bits >>= 8) {
    if (i % 8 == 0) bits = RandomStream(seed).Bits(i);
    values[i] = static_cast<float>(static_cast<int>(bits & 7) - static_cast<int>(bits >> 3 & 7));
  }
  return values;
}

// A matrix of x.size() columns, or the transpose of one of x.size() rows, times x.
std::vector<double> Times(const Floats& matrix, bool transposed, const std::vector<double>& x) {
  std::vector<double> y(matrix.size() / x.size());
  const size_t width = transposed ? y.size() : x.size();
  for (size_t row = 0; row < matrix.size() / width; ++row) {
    for (size_t column = 0; column < width; ++column) {
      y[transposed ? column : row] += matrix[row * width + column] * x[transposed ? row : column];
    }
  }
  return y;
}

class BlasBench {
 public:
  explicit BlasBench(Backend& backend) : backend_(backend) {}

  // Each of these returns the seconds that one run takes.

  double Copy(int64_t count) {
    const Floats x = SmallNumbers(count, 1);
    const Allocation from = ToDevice(x);
    const Allocation to = Poisoned(count);
    const auto run = [&] { backend_.Copy(from.buffer(), to.buffer()); };
    run();
    Verify("copy", ToHost(to) == x);
    return Seconds(run);
  }

  // y = 2 x + y.
  double Axpy(int64_t count) {
    const Expression axpy = {.code = {{.op = Operator::kLoad, .index = 0},
                                      {.op = Operator::kLoad, .index = 1},
                                      {.op = Operator::kConstant, .constant = 2},
                                      {.op = Operator::kMultiply, .operands = {0, 2}},
                                      {.op = Operator::kAdd, .operands = {3, 1}}},
                             .draws = {},
                             .results = {4}};
    const Shape shape = {count};
    const Floats x = SmallNumbers(count, 1);
    Floats y = SmallNumbers(count, 2);
    const Allocation device_y = ToDevice(y);
    const auto run = Bind(op::Map{shape, axpy}, shape, ToDevice(x), shape, device_y, device_y);
    run();
    std::ranges::transform(x, y, y.begin(), [](float a, float b) { return 2 * a + b; });
    Verify("axpy", ToHost(device_y) == y);
    return Seconds(run);
  }

  // y [m, n] = a [m, k] b [k, n], verified as y r = a (b r) for a random r with no zeros.
  double Product(std::string_view name, op::MatMul product, int64_t m, int64_t k, int64_t n) {
    const Floats a = SmallNumbers(m * k, 1);
    const Floats b = SmallNumbers(k * n, 2);
    const Allocation y = Poisoned(m * n);
    const auto run = Bind(product, product.transpose_a ? Shape{k, m} : Shape{m, k}, ToDevice(a),
                          product.transpose_b ? Shape{n, k} : Shape{k, n}, ToDevice(b), y);
    run();
    std::vector<double> r(static_cast<size_t>(n));
    for (size_t i = 0; i < r.size(); ++i)
      r[i] = static_cast<double>(1 + RandomStream(3).Bits(i) % 1000);
    Verify(name, Times(ToHost(y), false, r) ==
                     Times(a, product.transpose_a, Times(b, product.transpose_b, r)));
    return Seconds(run);
  }

 private:
  Allocation ToDevice(const Floats& values) {
    Allocation memory = backend_.Allocate(values.size() * sizeof(float));
    backend_.Upload(std::as_bytes(std::span(values)), memory.buffer());
    return memory;
  }

  Allocation Poisoned(int64_t count) {
    return ToDevice(Floats(static_cast<size_t>(count), std::numeric_limits<float>::quiet_NaN()));
  }

  Floats ToHost(const Allocation& memory) {
    Floats values(static_cast<size_t>(memory.size / sizeof(float)));
    backend_.Download(memory.buffer(), std::as_writable_bytes(std::span(values)));
    return values;
  }

  // A function that enqueues y = op(a, b), and keeps their memory.
  std::function<void()> Bind(const Op& op, const Shape& a_shape, const Allocation& a,
                             const Shape& b_shape, const Allocation& b, const Allocation& y) {
    const std::vector<TensorType> inputs = {{a_shape}, {b_shape}};
    const std::shared_ptr<Kernel> kernel = backend_.Prepare({op, inputs, OutputTypes(op, inputs)});
    const Allocation scratch = backend_.Allocate(std::max(kernel->scratch_bytes(), kAlignment));
    return [=] { kernel->Enqueue({{a.buffer(), b.buffer()}, {y.buffer()}, scratch.buffer()}); };
  }

  void Verify(std::string_view name, bool right) const {
    if (right) return;
    throw RunFailed(
        "{} gave a wrong result on {}; `lionet selftest --device {}` checks each kernel", name,
        Describe(backend_.info()), DeviceId(backend_.info()));
  }

  // The median of five rounds of about 40 ms.
  double Seconds(const std::function<void()>& run) {
    const auto each_of = [&](int count) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < count; ++i) run();
      backend_.Finish();
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
             count;
    };
    const int count = static_cast<int>(std::clamp(0.04 / each_of(1), 1.0, 1000.0));
    std::array<double, 5> rounds = {};
    for (double& seconds : rounds) seconds = each_of(count);
    std::ranges::sort(rounds);
    return rounds[2];
  }

  Backend& backend_;
};

void Report(std::string_view name, const Shape& size, double seconds, int64_t work,
            std::string_view unit) {
  fmt::print("{:<8} {:>15} {:>10.3f} ms {:>10.1f} {}\n", name, ToString(size), seconds * 1e3,
             static_cast<double>(work) / seconds / 1e9, unit);
  std::fflush(stdout);
}

}  // namespace

void BenchBlas(Backend& backend) {
  const DeviceInfo& device = backend.info();
  fmt::print("{}; each result is verified\n", Describe(device));
  BlasBench bench(backend);

  // An operand is larger than the caches, where there is room for that.
  constexpr int64_t kFloat = sizeof(float);
  const uint64_t wanted = uint64_t{device.is_gpu ? 256U : 64U} << 20;
  const uint64_t bytes = std::min({wanted, device.memory_bytes / 16, device.largest_allocation});
  const int64_t side = int64_t{1} << (std::bit_width(bytes / kFloat) - 1) / 2;
  const int64_t count = side * side;
  Report("copy", {count}, bench.Copy(count), 2 * count * kFloat, "GB/s");
  Report("axpy", {count}, bench.Axpy(count), 3 * count * kFloat, "GB/s");
  Report("dot", {count}, bench.Product("dot", {}, 1, count, 1), 2 * count * kFloat, "GB/s");
  Report("gemv N", {side, side}, bench.Product("gemv N", {}, side, side, 1), count * kFloat,
         "GB/s");
  Report("gemv T", {side, side}, bench.Product("gemv T", {true, false}, side, side, 1),
         count * kFloat, "GB/s");

  // The matrices double until a product takes long enough to fill the device.
  int64_t n = std::min<int64_t>(side, 256);
  while (n < std::min<int64_t>(side, 4096) && bench.Product("gemm NN", {}, n, n, n) < 0.005) n *= 2;
  for (const std::string_view name : {"gemm NN", "gemm NT", "gemm TN", "gemm TT"}) {
    const op::MatMul product = {name[5] == 'T', name[6] == 'T'};
    Report(name, {n, n, n}, bench.Product(name, product, n, n, n), 2 * n * n * n, "GFLOP/s");
  }
}

}  // namespace lionet
