// What is particular to the OpenCL back end, on its first device.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <numeric>

#include "backend/op_check.h"
#include "backend/opencl/compiler.h"
#include "backend/opencl/uploader.h"
#include "runtime/devices.h"
#include "runtime/op_cases/runner.h"
#include "support/errors.h"

namespace lionet::opencl {
namespace {

Context MakeContext(const Device& device) {
  return Create<Context>("context", clCreateContext, nullptr, 1, &device.id, nullptr, nullptr);
}

// PoCL unloads its compiler with the last context, and takes half a second to load it again. One
// context that outlives all tests saves that in each test that opens the device.
class LastingContext : public testing::Environment {
 public:
  void SetUp() override {
    try {
      context_ = MakeContext(FindDevices().front());
    } catch (const Error& error) {
      std::cout << error.what() << "\n";
    }
  }
  void TearDown() override { context_.reset(); }

 private:
  Context context_;
};

const auto* const kLastingContext = testing::AddGlobalTestEnvironment(new LastingContext);

class OpenClTest : public testing::Test {
 protected:
  void SetUp() override {
    try {
      Limit("");
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
  void TearDown() override { unsetenv(kLimitsVariable); }

  static Device Limit(const std::string& limits) {
    setenv(kLimitsVariable, limits.c_str(), 1);
    return FindDevices().front();
  }
  static std::unique_ptr<Backend> Open(const std::string& limits) {
    return OpenDevice(Limit(limits).info, {});
  }
};

std::vector<float> Read(Backend& backend, Buffer from) {
  std::vector<float> values(from.size / sizeof(float));
  backend.Download(from, std::as_writable_bytes(std::span(values)));
  return values;
}

OpCase MakeCase(const Op& op, const std::vector<Shape>& inputs, uint64_t offset = 0) {
  OpCase op_case = {"of_this_test", op, {}, offset};
  for (const Shape& shape : inputs) {
    op_case.inputs.push_back(UniformInput(shape, op_case.inputs.size()));
  }
  return op_case;
}

TEST_F(OpenClTest, TheOverrideLowersLimitsAndShows) {
  const std::string limits =
      "work_group=3, local_memory = 2 KiB,compute_units=77,memory=64MiB,largest_allocation=4096,";
  const Device device = Limit(limits);
  EXPECT_EQ(device.limits.group_size, 3);
  EXPECT_EQ(device.limits.local_memory, 2048);
  EXPECT_EQ(device.limits.compute_units, 77);
  EXPECT_EQ(device.info.memory_bytes, 64 << 20);
  EXPECT_EQ(device.info.largest_allocation, 4096);
  EXPECT_EQ(device.info.details.back().second, limits);
  EXPECT_TRUE(Limit("gpu=1").limits.is_gpu);
  EXPECT_EQ(Limit("memory=1000000GiB").info.largest_allocation, Limit("").info.largest_allocation);
}

TEST_F(OpenClTest, ABadOverrideIsRefused) {
  EXPECT_BAD_INPUT(Limit("workgroup=3"), kLimitsVariable, "workgroup=3", "work_group");
  for (const std::string value : {"", "0", "-1", "1.5GiB", "3GB", "99999999999999999GiB"}) {
    EXPECT_BAD_INPUT(Limit("memory=" + value), "memory", "'" + value + "'");
  }
}

TEST_F(OpenClTest, IsSharedOnlyByTheWorkersThatAskForIt) {
  EXPECT_EQ(ChooseDevice("cpu,opencl:0", 1, 3).sharers, 1);
  EXPECT_EQ(ChooseDevice("cpu,opencl:0", 2, 3).sharers, 2);
  EXPECT_EQ(ChooseDevice("cpu,opencl:0", 1, 4).sharers, 2);
}

TEST_F(OpenClTest, Tf32IsRefusedByName) {
  EXPECT_BAD_INPUT(OpenDevice(Limit("").info, {Precision::kTf32, false, 1, ""}), "tf32", "fp32");
}

TEST_F(OpenClTest, AllocationsKeepToBothLimits) {
  const auto backend = Open("memory=3MiB,largest_allocation=2MiB");
  EXPECT_RUN_FAILED(backend->Allocate(3 << 20), "3.0 MiB", "largest allocation is 2.0 MiB");
  Allocation first = backend->Allocate(2 << 20);
  EXPECT_RUN_FAILED(backend->Allocate(2 << 20), "2.0 MiB of its 3.0 MiB");
  first = {};
  EXPECT_EQ(backend->Allocate(2 << 20).size, 2 << 20);
}

TEST_F(OpenClTest, AProgramCompilesOnceAndAMaskedTypeNotAtAll) {
  const Device device = Limit("without=cl_khr_fp64");
  const Context context = MakeContext(device);
  Compiler compiler(context.get(), device, "");
  kernels::Launch launch;
  launch.entry = "entry";
  launch.source = "__kernel void entry(__global float* x) { x[0] = 1; }";
  cl_program first = compiler.Compile(launch).program.get();
  EXPECT_EQ(compiler.Compile(launch).program.get(), first);
  launch.source = "__kernel void entry(__global double* x) { x[0] = 1; }";
  EXPECT_RUN_FAILED(compiler.Compile(launch), device.info.name, "entry", "no_cl_khr_fp64");
}

// If Upload waited, it would wait for ever: the queue is held until it has returned.
TEST_F(OpenClTest, UploadsDoNotWaitForEarlierWork) {
  const Device device = Limit("");
  const Context context = MakeContext(device);
  const auto queue = Create<Queue>("queue", clCreateCommandQueue, context.get(), device.id, 0);
  std::vector<int> values(1000);
  const auto bytes = std::as_writable_bytes(std::span(values));
  const auto memory = Create<Memory>("memory", clCreateBuffer, context.get(), CL_MEM_READ_WRITE,
                                     bytes.size(), nullptr);
  Uploader uploader(context.get(), queue.get(), device);
  const auto gate = Create<Event>("event", clCreateUserEvent, context.get());
  cl_event wait_for = gate.get();
  Check(clEnqueueBarrierWithWaitList(queue.get(), 1, &wait_for, nullptr), "barrier");
  for (int step = 1; step <= 10; ++step) {
    std::ranges::fill(values, step);
    uploader.Upload(bytes, memory.get(), 0);
  }
  std::ranges::fill(values, 0);
  Check(clSetUserEventStatus(wait_for, CL_COMPLETE), "event");
  Check(clEnqueueReadBuffer(queue.get(), memory.get(), CL_TRUE, 0, bytes.size(), bytes.data(), 0,
                            nullptr, nullptr),
        "read");
  EXPECT_EQ(values, std::vector<int>(1000, 10));
}

TEST_F(OpenClTest, UploadsOfEverySizeGoRoundASmallRing) {
  const auto backend = Open("memory=1MiB");
  constexpr size_t kPieces = 600;
  std::vector<float> values(kPieces * (kPieces + 1) / 2);
  std::iota(values.begin(), values.end(), 0.0F);
  const Allocation memory = backend->Allocate(values.size() * sizeof(float));
  for (size_t count = 1, start = 0; count <= kPieces; start += count++) {
    backend->Upload(std::as_bytes(std::span(values).subspan(start, count)),
                    memory.buffer().View(start * sizeof(float), count * sizeof(float)));
  }
  EXPECT_TRUE(Read(*backend, memory.buffer()) == values);
}

TEST_F(OpenClTest, ReachesPastFourGiB) {
  constexpr int64_t kRow = (int64_t{1} << 30) + 4;
  constexpr uint64_t kBytes = (kRow + 4) * sizeof(float);
  const auto backend = Open("");
  if (backend->info().largest_allocation < kBytes) GTEST_SKIP() << "the device is too small";
  const Allocation x = backend->Allocate(kBytes);
  const Allocation y = backend->Allocate(8);
  const auto pair = [&](uint64_t element) { return x.buffer().View(element * sizeof(float), 8); };
  const std::vector<float> values = {3, 5};
  backend->Upload(std::as_bytes(std::span(values)), pair(kRow));
  backend->Upload(std::as_bytes(std::span(values)), pair(kRow / 2 - 2));
  // The last of each of two rows: by an index, and by an offset.
  backend->Prepare({op::Slice{kRow / 2 - 1, 1}, {{{2, kRow / 2 + 1, 1}}}, {{{2, 1, 1}}}})
      ->Enqueue({{x.buffer()}, {y.buffer()}, {}});
  EXPECT_EQ(Read(*backend, y.buffer()), (std::vector<float>{5, 3}));
  EXPECT_EQ(Read(*backend, pair(kRow)), values);
}

TEST_F(OpenClTest, AMapsBitsDependOnNeitherWidthNorFusion) {
  using enum Operator;
  const auto backend = Open("compute_units=1");
  const Shape shape = {1003};
  // tanh(x * x + x) and its argument; then tanh alone.
  const Expression whole = {
      {{kLoad}, {kMultiply, {0, 0}}, {kAdd, {1, 0}}, {kTanh, {2}}}, {}, {3, 2}};
  const Expression last = {{{kLoad}, {kTanh, {0}}}, {}, {1}};
  const auto fused = CaseRunner(*backend, MakeCase(op::Map{shape, whole}, {shape})).Run();
  OpCase narrow = MakeCase(op::Map{shape, last}, {shape}, 4);
  narrow.inputs[0].value = [&](int64_t i) { return fused[1].values[i]; };
  EXPECT_EQ(CaseRunner(*backend, narrow).Run()[0].values, fused[0].values);
}

// Paths that the op table takes only on a large GPU, or not at all.
TEST_F(OpenClTest, ConvolutionsAreRightInThePlansOfALargeGpu) {
  const auto backend = Open("compute_units=132,local_memory=48KiB");
  const auto check = [&](const op::Conv& conv, const Shape& x, const Shape& w) {
    const Shape y = OutputTypes(conv, {{x}, {w}})[0].shape;
    EXPECT_TRUE(MatchesReference(*backend, MakeCase(conv, {x, w, {w[0]}})));
    EXPECT_TRUE(MatchesReference(*backend, MakeCase(op::ConvGradInput{conv, x}, {y, w})));
    EXPECT_TRUE(MatchesReference(*backend, MakeCase(op::ConvGradWeight{conv}, {y, x})));
  };
  check({{{5, 3}, {3, 2}, {2, 1}, {1, 3}, {1, 2}}, 2}, {3, 11, 9, 64}, {136, 5, 3, 32});
  check({{{1}, {1}, {0}, {0}, {1}}, 1}, {9, 100, 24}, {40, 1, 24});
  check({{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 32}, {5, 16, 16, 32}, {32, 3, 3, 1});
}

TEST_F(OpenClTest, TheGradientOfAFewChannelsIsFoldedFromPatches) {
  const auto backend = Open("compute_units=1");
  const op::Conv conv = {{{5, 3}, {1, 2}, {1, 0}, {0, 2}, {1, 2}}};
  const OpCase op_case =
      MakeCase(op::ConvGradInput{conv, {9, 12, 13, 2}}, {{9, 9, 6, 40}, {40, 5, 3, 2}});
  EXPECT_TRUE(CaseRunner(*backend, op_case).implementation().starts_with("folded"));
  EXPECT_TRUE(MatchesReference(*backend, op_case));
}

}  // namespace
}  // namespace lionet::opencl
