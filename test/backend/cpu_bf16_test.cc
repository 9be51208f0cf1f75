// The CPU's kernels on tensors in bfloat16, with each multiplier that this processor can run.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "backend/cpu/blocks.h"
#include "backend/cpu/multiplier.h"
#include "backend/cpu/panel.h"
#include "backend/cpu_cases.h"
#include "base/dtype.h"
#include "runtime/op_cases/cross_check.h"
#include "runtime/op_cases/runner.h"
#include "support/errors.h"

namespace lionet {
namespace {

constexpr std::array kWords = {"widen", "avx512", "amx"};

// Sets the variable while it lives.
struct ChosenMultiplier {
  explicit ChosenMultiplier(const char* word) { setenv(cpu::kMultiplierVariable, word, 1); }
  ChosenMultiplier(const ChosenMultiplier&) = delete;
  ChosenMultiplier& operator=(const ChosenMultiplier&) = delete;
  ~ChosenMultiplier() { unsetenv(cpu::kMultiplierVariable); }
};

class CpuBf16Test : public testing::TestWithParam<int> {
 protected:
  static cpu::Multiplier multiplier() { return static_cast<cpu::Multiplier>(GetParam()); }

  void SetUp() override {
    if (!cpu::CanRun(multiplier())) GTEST_SKIP() << "no " << cpu::NameOf(multiplier());
    chosen_.emplace(kWords[GetParam()]);
  }

  static std::vector<double> Result(int threads, const OpCase& op_case, const Signature& types) {
    return CaseRunner(*OpenCpu(threads), op_case, types).Run()[0].values;
  }

  static void ExpectToFollowFloat32(const OpCase& op_case) {
    try {
      CrossCheck(op_case, *OpenCpu(3), *OpenCpu(1), Precision::kBf16);
    } catch (const Error& error) {
      ADD_FAILURE() << op_case.Title() << ": " << error.what();
    }
  }

  // Products and sums of small whole numbers are exact in any order, so only the result is rounded.
  static void ExpectExact(OpCase op_case, DType result, const std::string& implementation) {
    for (size_t i = 0; i < op_case.inputs.size(); ++i) {
      op_case.inputs[i] = WholeInput(op_case.inputs[i].type, i, -9, 10);
    }
    std::vector<double> expected = Result(1, op_case, op_case.MakeSignature());
    for (double& value : expected) {
      value = std::round(value);  // Winograd's transforms are not exact.
      if (IsNarrow(result)) value = static_cast<float>(Bfloat16(static_cast<float>(value)));
    }
    Signature types = NarrowSignature(op_case);
    types.outputs[0].dtype = result;
    EXPECT_TRUE(Result(3, op_case, types) == expected) << op_case.Title();
    EXPECT_EQ(OpenCpu(3)->Prepare(types)->implementation(), implementation) << op_case.Title();
  }

 private:
  std::optional<ChosenMultiplier> chosen_;
};

TEST_P(CpuBf16Test, TheOpTable) {
  for (const OpCase& op_case : OpCases()) ExpectToFollowFloat32(op_case);
}

// Odd sizes, several blocks of each kind, parts of the depth, and sums that wait for their turn.
TEST_P(CpuBf16Test, ProductsAreExactOnWholeNumbers) {
  const std::string name = cpu::NameOf(multiplier()) + " GEMM";
  for (const Shape& size :
       {Shape{103, 7, 331}, {17, 1101, 64}, {37, 1, 1}, {21, 35, 3301}, {401, 331, 1025}}) {
    for (const int turned : {0, 1, 2, 3}) {
      const OpCase product =
          ProductCase(size[0], size[1], size[2], turned / 2 == 1, turned % 2 == 1);
      ExpectExact(product, turned == 2 ? DType::kFloat32 : DType::kBfloat16, name);
    }
  }
  for (const int64_t rows : {1, 3}) {
    for (const bool transpose_b : {false, true}) {
      ExpectExact(ProductCase(rows, 437, 211, false, transpose_b), DType::kBfloat16,
                  cpu::SimdTarget().name + " few rows");
    }
  }
  for (const bool transpose_b : {false, true}) {
    ExpectExact(ProductCase(7, 1101, 64, true, transpose_b), DType::kFloat32, name);
    ExpectExact(ProductCase(1, 37, 211, true, transpose_b), DType::kFloat32,
                cpu::SimdTarget().name + " few rows");
  }
  ExpectExact(ProductCase(2405, 55, 1031, false, true), DType::kBfloat16, name);
  for (const int64_t depth : {50, 3301}) {
    OpCase with_addend = ProductCase(45, 70, depth, false, true);
    with_addend.inputs[2].type.shape = {45, 70};
    ExpectExact(with_addend, DType::kBfloat16, name);
  }
}

TEST_P(CpuBf16Test, ConvolutionsAreExactOnWholeNumbers) {
  for (const auto& cases :
       {ConvCases({2, 20, 21, 3}, 21, 7, 3, 2), ConvCases({2, 6, 7, 131}, 35, 3, 1, 2),
        ConvCases({2, 6, 5, 19}, 40, 1, 0, 2), ConvCases({2, 7, 7, 9}, 10, 2, 0, 2),
        ConvCases({2, 5, 6, 7}, 9, 4, 1)}) {
    for (const OpCase& op_case : cases) {
      ExpectExact(op_case, DType::kBfloat16, cpu::NameOf(multiplier()) + " GEMM on patches");
    }
  }
}

TEST_P(CpuBf16Test, BitsDoNotDependOnTheThreads) {
  std::vector<OpCase> cases = AttentionCases(133, 3, 38);
  cases.push_back(ProductCase(21, 35, 3301, true, false));
  cases.push_back(ProductCase(701, 167, 97, false, true));
  std::ranges::copy(ConvCases({4, 15, 15, 20}, 130, 3, 1, 2), std::back_inserter(cases));
  for (const OpCase& op_case : cases) {
    ExpectToFollowFloat32(op_case);
    EXPECT_TRUE(Result(1, op_case, NarrowSignature(op_case)) ==
                Result(3, op_case, NarrowSignature(op_case)))
        << op_case.Title();
  }
}

INSTANTIATE_TEST_SUITE_P(Multipliers, CpuBf16Test, testing::Range(0, 3),
                         [](const auto& info) { return kWords[info.param]; });

// Where an op takes either type, every other tensor is wide. That only saves the result's rounding.
TEST(CpuBf16TypesTest, AnOpTakesAnyMixThatItsTraitsAllow) {
  const auto backend = OpenCpu(2);
  const auto rounded = [](double x) { return static_cast<float>(Bfloat16(static_cast<float>(x))); };
  for (OpCase op_case : OpCases()) {
    if (!op_case.tiny) continue;
    op_case.in_place.clear();
    const Signature narrow = NarrowSignature(op_case);
    for (size_t i = 0; i < op_case.inputs.size(); ++i) {
      if (!IsNarrow(narrow.inputs[i].dtype)) continue;
      op_case.inputs[i].value = [=, exact = op_case.inputs[i].value](int64_t at) {
        return rounded(exact(at));
      };
    }
    const std::vector<HostTensor> expected = CaseRunner(*backend, op_case, narrow).Run();
    const OpTraits traits = TraitsOf(op_case.op, narrow.inputs, narrow.outputs);
    for (int turn : {0, 1}) {
      Signature mixed = narrow;
      const auto widen = [&](std::vector<TensorType>& types, const std::vector<Storage>& storage) {
        for (size_t i = 0; i < types.size(); ++i) {
          if (storage[i] == Storage::kEither && turn++ % 2 == 0) types[i].dtype = DType::kFloat32;
        }
      };
      widen(mixed.inputs, traits.inputs);
      widen(mixed.outputs, traits.outputs);
      const std::vector<HostTensor> actual = CaseRunner(*backend, op_case, mixed).Run();
      for (size_t i = 0; i < actual.size(); ++i) {
        const auto same = [&](double a, double b) {
          return (IsNarrow(narrow.outputs[i].dtype) ? rounded(a) : a) == b ||
                 (std::isnan(a) && std::isnan(b));
        };
        EXPECT_TRUE(std::ranges::equal(actual[i].values, expected[i].values, same))
            << op_case.Title() << ", output " << i;
      }
    }
  }
}

TEST(CpuBf16TypesTest, VectorsAreRoundedAsSingleNumbersAre) {
  std::vector<float> numbers = {257,
                                257.01F,
                                259,
                                -259,
                                0,
                                std::numeric_limits<float>::max(),
                                -std::numeric_limits<float>::infinity()};
  for (int i = 0; i < 30; ++i) numbers.push_back(std::pow(-1.37F, static_cast<float>(i)));
  numbers.push_back(std::bit_cast<float>(0x7F800001U));
  numbers.push_back(std::bit_cast<float>(0xFFFFFFFFU));
  std::vector<Bfloat16> halves(numbers.size());
  cpu::CopyNumbers(numbers.data(), std::ssize(numbers), {halves.data(), true});
  for (size_t i = 0; i < numbers.size(); ++i) {
    EXPECT_TRUE(std::isnan(numbers[i]) ? std::isnan(static_cast<float>(halves[i]))
                                       : halves[i].bits == Bfloat16(numbers[i]).bits)
        << numbers[i];
  }
}

TEST(CpuBf16TypesTest, AMultiplierThatCannotRunIsRefused) {
  for (size_t i = 0; i < kWords.size(); ++i) {
    if (cpu::CanRun(static_cast<cpu::Multiplier>(i))) continue;
    const ChosenMultiplier chosen(kWords[i]);
    EXPECT_BAD_INPUT(cpu::Bf16Multiplier(), "LIONET_CPU_BF16", "this machine has no");
  }
  const ChosenMultiplier chosen("sse");
  EXPECT_BAD_INPUT(OpenCpu(1), "LIONET_CPU_BF16 is 'sse'", "widen, avx512 or amx");
}

}  // namespace
}  // namespace lionet
