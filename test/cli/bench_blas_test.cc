#include "cli/bench_blas.h"

#include <gtest/gtest.h>

#include "backend/op_proxy.h"
#include "runtime/devices.h"
#include "support/errors.h"

namespace lionet {
namespace {

// Runs the benchmark on the CPU as if it had 64 KiB, with each of its products changed by `alter`.
std::string Bench(const std::function<void(op::MatMul&)>& alter) {
  const auto cpu = OpenDevice(ChooseDevice("cpu").device, {});
  ProxyBackend small(*cpu, [&](Signature signature) {
    if (auto* product = std::get_if<op::MatMul>(&signature.op)) alter(*product);
    return cpu->Prepare(signature);
  });
  small.set_memory_bytes(64 << 10);
  testing::internal::CaptureStdout();
  try {
    BenchBlas(small);
  } catch (const Error&) {
    testing::internal::GetCapturedStdout();
    throw;
  }
  return testing::internal::GetCapturedStdout();
}

TEST(BenchBlasTest, NamesTheDeviceAndReportsEachRoutineAtASizeThatFits) {
  const std::string report = Bench([](op::MatMul&) {});
  EXPECT_TRUE(report.starts_with(Describe(ChooseDevice("cpu").device))) << report;
  for (const char* text : {"\ncopy ", "\naxpy ", "\ndot ", "\ngemv N ", "\ngemv T ", "\ngemm NN ",
                           "\ngemm NT ", "\ngemm TN ", "\ngemm TT ", " 32x32x32 "}) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, text, report);
  }
}

TEST(BenchBlasTest, AWrongResultIsAnError) {
  EXPECT_RUN_FAILED(Bench([](op::MatMul& product) { product.transpose_b = false; }),
                    "gemm NT gave a wrong result", "selftest");
}

}  // namespace
}  // namespace lionet
