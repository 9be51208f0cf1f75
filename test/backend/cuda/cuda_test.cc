// What is particular to the CUDA back end. Only the compiler's tests run without a GPU.
#include <gtest/gtest.h>

#include <filesystem>
#include <iostream>
#include <set>

#include "backend/cuda/backend.h"
#include "backend/kernels/attention.h"
#include "backend/op_check.h"
#include "backend/op_proxy.h"
#include "graph/attention.h"
#include "runtime/devices.h"
#include "runtime/op_cases/cross_check.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet::cuda {
namespace {

constexpr std::string_view kElf = "\177ELF";
constexpr kernels::DeviceLimits kHopper = {1024, 49152, 132, true, 90};

kernels::Launch Source(const std::string& body) {
  kernels::Launch launch;
  launch.entry = "entry";
  launch.source = "extern \"C\" __global__ void entry(float* x) { " + body + " }";
  return launch;
}

void ExpectToCompile(const kernels::Plan& plan, const OpCase& op_case) {
  static std::set<std::string> sources;
  for (const kernels::Launch& launch : plan.launches) {
    if (!sources.insert(launch.source).second) continue;
    const std::string binary = Compiler(90, "").Compile(launch);
    EXPECT_TRUE(binary.starts_with(kElf)) << op_case.Title();
    EXPECT_NE(binary.find(".text." + launch.entry + '\0'), std::string::npos) << op_case.Title();
  }
}

TEST(CudaCompilerTest, CompilesTheKernelsOfEveryOpCase) {
  for (const OpCase& op_case : OpCases()) {
    ExpectToCompile(kernels::MakePlan(op_case.MakeSignature(), kHopper), op_case);
  }
}

TEST(CudaCompilerTest, CompilesTheKernelsOfTheTinyCasesInSixteenBits) {
  for (const OpCase& op_case : OpCases()) {
    if (!op_case.tiny) continue;
    ExpectToCompile(kernels::MakePlan(NarrowSignature(op_case, DType::kFloat16), kHopper), op_case);
    const Signature signature = NarrowSignature(op_case);
    ExpectToCompile(kernels::MakePlan(signature, kHopper), op_case);
    if (AttentionOf(op_case.op) == nullptr) continue;
    ExpectToCompile(kernels::PlanAttentionSetup(signature, kHopper).plan, op_case);
  }
}

TEST(CudaCompilerTest, CompilesAttentionForTensorCoresOnlyWhereOperandsMayBeRounded) {
  kernels::DeviceLimits rounding = kHopper;
  rounding.tf32 = true;
  int cases = 0;
  for (const OpCase& op_case : OpCases()) {
    if (AttentionOf(op_case.op) == nullptr || op_case.name != "padding_anywhere") continue;
    ++cases;
    const Signature signature = op_case.MakeSignature();
    EXPECT_EQ(kernels::MakePlan(signature, kHopper).implementation, "tiled attention 64x64");
    for (const kernels::Plan& plan : {kernels::MakePlan(signature, rounding),
                                      kernels::MakePlan(NarrowSignature(op_case), kHopper)}) {
      EXPECT_EQ(plan.implementation, "tensor attention 64x64");
      ExpectToCompile(plan, op_case);
    }
  }
  EXPECT_EQ(cases, 2);
}

TEST(CudaCompilerTest, AGpuNewerThanNvrtcGetsPtxInWhichExactKernelsAreNotContracted) {
  const Compiler compiler(999, "");
  kernels::Launch launch = Source("x[0] = x[1] * x[2] + x[3];");
  EXPECT_NE(compiler.Compile(launch).find("fma.rn"), std::string::npos);
  launch.exact = true;
  const std::string ptx = compiler.Compile(launch);
  EXPECT_EQ(ptx.find("fma.rn"), std::string::npos);
  EXPECT_NE(ptx.find("mul.rn"), std::string::npos);
}

TEST(CudaCompilerTest, SaysWhyItCannotCompile) {
  EXPECT_BAD_INPUT(Compiler(35, ""), "compute capability 3.5");
  EXPECT_RUN_FAILED(Compiler(80, "").Compile(Source("x[0] = missing;")), "entry", "missing");
}

// When each file under `folder` was written.
std::set<std::filesystem::file_time_type> WriteTimes(const TempDir& folder) {
  std::set<std::filesystem::file_time_type> times;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path())) {
    if (entry.is_regular_file()) times.insert(entry.last_write_time());
  }
  return times;
}

TEST(CudaCompilerTest, KeepsABinaryForEachArchitecture) {
  const TempDir folder;
  const kernels::Launch launch = Source("x[0] = 1;");
  const std::string binary = Compiler(80, folder.path()).Compile(launch);
  const auto written = WriteTimes(folder);
  EXPECT_EQ(written.size(), 1);
  EXPECT_EQ(Compiler(80, folder.path()).Compile(launch), binary);
  EXPECT_EQ(WriteTimes(folder), written);
  EXPECT_NE(Compiler(90, folder.path()).Compile(launch), binary);
}

class CudaDeviceTest : public testing::Test {
 protected:
  void SetUp() override {
    try {
      device_ = ChooseDevice("cuda").device;
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
    std::cout << "on " << Describe(device_) << ", " << Libraries() << "\n";
  }

  std::unique_ptr<Backend> Open(const BackendOptions& options = {}) {
    return OpenDevice(device_, options);
  }

  // Timing may pick any of the candidates, so each has to be right.
  void ExpectEveryCandidateToMatch(std::string_view op, Precision precision, bool deterministic);

 private:
  DeviceInfo device_;
};

void CudaDeviceTest::ExpectEveryCandidateToMatch(std::string_view op, Precision precision,
                                                 bool deterministic) {
  const auto backend = Open({precision, deterministic, 1, ""});
  const auto cpu = OpenDevice(ChooseDevice("cpu").device, {});
  const bool narrow = lionet::IsNarrow(StoredType(precision));
  const int most = narrow ? Tuner::kTriedOnTensorCores : Tuner::kTriedPerFamily;
  int cases = 0;
  int checked = 0;
  for (const OpCase& op_case : OpCases()) {
    if (OpName(op_case.op) != op) continue;
    ++cases;
    const Signature signature =
        narrow ? NarrowSignature(op_case, StoredType(precision)) : op_case.MakeSignature();
    for (const Family& family : dynamic_cast<CudaBackend&>(*backend).Families(signature)) {
      int tried = 0;
      for (const Candidate& candidate : family()) {
        auto kernel = tried < most ? candidate() : nullptr;
        if (kernel == nullptr) continue;
        ProxyBackend forced(*backend, [&](const Signature&) { return std::move(kernel); });
        if (narrow) {
          EXPECT_NO_THROW(CrossCheck(op_case, forced, *cpu, precision)) << op_case.Title();
        } else {
          EXPECT_TRUE(MatchesReference(forced, op_case, {precision, deterministic}));
        }
        ++tried;
      }
      checked += tried;
    }
  }
  // Each case has its shared kernel; any more are a library's.
  EXPECT_EQ(checked > cases, op == "MatMul" || Libraries().find("cuDNN") != std::string::npos);
}

class CudaCandidateTest : public CudaDeviceTest, public testing::WithParamInterface<std::string> {};

TEST_P(CudaCandidateTest, Fp32) {
  ExpectEveryCandidateToMatch(GetParam(), Precision::kFp32, false);
}
TEST_P(CudaCandidateTest, Tf32) {
  ExpectEveryCandidateToMatch(GetParam(), Precision::kTf32, false);
}
TEST_P(CudaCandidateTest, Bf16) {
  ExpectEveryCandidateToMatch(GetParam(), Precision::kBf16, false);
}
TEST_P(CudaCandidateTest, Fp16) {
  ExpectEveryCandidateToMatch(GetParam(), Precision::kFp16, false);
}
TEST_P(CudaCandidateTest, Deterministic) {
  ExpectEveryCandidateToMatch(GetParam(), Precision::kFp32, true);
}

INSTANTIATE_TEST_SUITE_P(Cuda, CudaCandidateTest,
                         testing::Values("MatMul", "Conv", "ConvGradInput", "ConvGradWeight"),
                         [](const auto& op) { return op.param; });

TEST_F(CudaDeviceTest, ASecondRunNeitherCompilesNorTimes) {
  const TempDir folder;
  const BackendOptions options = {.cache_folder = folder.path()};
  const Signature product = {op::MatMul{}, {{{64, 96}}, {{96, 80}}}, {{{64, 80}}}};
  const std::string chosen = Open(options)->Prepare(product)->implementation();
  const auto written = WriteTimes(folder);
  EXPECT_FALSE(written.empty());
  EXPECT_EQ(Open(options)->Prepare(product)->implementation(), chosen);
  EXPECT_EQ(WriteTimes(folder), written);
}

TEST_F(CudaDeviceTest, AttentionsMemoryGrowsWithTheStepsAndNotWithTheirSquare) {
  constexpr int64_t kSteps = 16384;
  const TensorType qkv = {{kSteps, 1, 3, 64}, DType::kBfloat16};
  const TensorType y = {{kSteps, 1, 1, 64}, DType::kBfloat16};
  const TensorType log_sum = {{1, 1, kSteps}};
  const op::Attention attention = {.causal = true, .packed_key_heads = 1, .time_major = true};
  // Not so under `deterministic`, where cuDNN's gradient keeps the scores.
  const auto backend = Open({Precision::kBf16, false, 1, ""});
  for (const Signature& signature :
       {Signature{attention, {qkv}, {y, log_sum}},
        Signature{op::AttentionGrad{attention}, {y, y, log_sum, qkv}, {qkv}}}) {
    const auto kernel = backend->Prepare(signature);
    EXPECT_LE(kernel->scratch_bytes(), 4 * qkv.bytes());
    EXPECT_EQ(kernel->implementation().starts_with("cuDNN"),
              Libraries().find("cuDNN") != std::string::npos);
  }
}

TEST_F(CudaDeviceTest, RunningOutOfMemorySaysSo) {
  const auto backend = Open();
  EXPECT_RUN_FAILED(backend->Allocate(2 * backend->info().memory_bytes), "out of memory",
                    "are free");
}

TEST_F(CudaDeviceTest, AFailedCaptureLeavesTheDeviceUsable) {
  const auto backend = Open();
  EXPECT_RUN_FAILED(backend->Capture([] { throw RunFailed("no kernel"); })(), "no kernel");
  EXPECT_TRUE(MatchesReference(*backend, OpCases().front()));
}

TEST_F(CudaDeviceTest, AConvolutionThatDisagreesWithTheSharedKernelIsNotChosen) {
  const Window window = {{3}, {1}, {1}, {1}, {1}};
  const Signature right = {op::Conv{window}, {{{2, 9, 4}}, {{5, 3, 4}}}, {{{2, 9, 5}}}};
  Signature shifted = right;
  shifted.op = op::Conv{{{3}, {1}, {0}, {2}, {1}}};
  for (const bool deterministic : {false, true}) {
    const auto opened = Open({Precision::kFp32, deterministic, 1, ""});
    auto& backend = dynamic_cast<CudaBackend&>(*opened);
    const auto shared = [&](const Signature& signature) {
      return backend.Families(signature).back()().front()();
    };
    const Family faulty = [&] {
      return std::vector<Candidate>{
          [&] {
            return std::make_unique<FaultyKernel>(shared(right), [](Kernel&, const Arguments&) {});
          },
          [&] { return std::make_unique<FaultyKernel>(shared(shifted), &Kernel::Enqueue); }};
    };
    EXPECT_EQ(backend.Choose(right, {faulty, backend.Families(right).back()})->implementation(),
              shared(right)->implementation());
  }
}

}  // namespace
}  // namespace lionet::cuda
