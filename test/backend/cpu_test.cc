// What the op table does not reach in the CPU back end: each SIMD target, the cuts between blocks
// and threads, and the promises about bits.
#include "backend/cpu/targets.h"

#include <gtest/gtest.h>
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <thread>

#include "backend/cpu/panel.h"
#include "backend/cpu/team.h"
#include "backend/cpu_cases.h"
#include "backend/op_check.h"
#include "base/fail.h"
#include "runtime/devices.h"
#include "runtime/op_cases/runner.h"
#include "support/errors.h"

namespace lionet {
namespace {

std::vector<double> Result(int threads, const OpCase& op_case) {
  return CaseRunner(*OpenCpu(threads), op_case).Run()[0].values;
}

CaseInput Given(const std::vector<double>& values) {
  return {{{std::ssize(values)}}, [values](int64_t i) { return values[i]; }};
}

Instruction Load(int input) { return {.op = Operator::kLoad, .index = input}; }

// A Map whose result is its last instruction.
OpCase MapCase(const Shape& shape, const std::vector<Instruction>& code,
               const std::vector<CaseInput>& inputs) {
  const int last = static_cast<int>(code.size()) - 1;
  return {ToString(shape), op::Map{shape, {code, {}, {last}}}, inputs};
}

// Runs on one of the SIMD targets that this processor has, with an odd number of threads.
class CpuTargetTest : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  void ExpectRight(const std::vector<OpCase>& cases, const std::string& implementation = "") {
    for (const OpCase& op_case : cases) {
      EXPECT_TRUE(MatchesReference(*backend_, op_case));
      EXPECT_TRUE(Runs(op_case, implementation))
          << op_case.Title() << " did not run on " << implementation;
    }
  }

  bool Runs(const OpCase& op_case, const std::string& implementation) {
    return backend_->Prepare(op_case.MakeSignature())->implementation().ends_with(implementation);
  }

 private:
  std::unique_ptr<Backend> backend_ = OpenCpu(3);
};

TEST_P(CpuTargetTest, TheTinyCasesOfTheOpTable) {
  std::vector<OpCase> cases = OpCases();
  std::erase_if(cases, [](const OpCase& op_case) { return !op_case.tiny; });
  ExpectRight(cases);
}

TEST_P(CpuTargetTest, ProductsOfSeveralBlocksAndOfVectors) {
  for (const bool transpose_a : {false, true}) {
    for (const bool transpose_b : {false, true}) {
      for (const Shape& size :
           {Shape{103, 7, 331}, {7, 801, 331}, {17, 801, 331}, {1, 307, 211}, {307, 1, 211}}) {
        ExpectRight({ProductCase(size[0], size[1], size[2], transpose_a, transpose_b)});
      }
    }
  }
}

// Every height of tile, ragged ends, several blocks of columns, a batch, and an addend.
TEST_P(CpuTargetTest, ProductsOfFewRows) {
  if (cpu::SimdTarget().lanes < 8) GTEST_SKIP() << "OpenBLAS has them";
  for (const bool transpose_b : {false, true}) {
    for (const int64_t rows : {1, 2, 7, 16}) {
      OpCase product = ProductCase(rows, 1213, 139, false, transpose_b);
      ExpectRight({product}, "few rows");
      EXPECT_EQ(Result(1, product), Result(3, product));
      product.inputs[2] = UniformInput({rows, 1213}, 3);
      ExpectRight({product}, "few rows");
    }
    const Shape b = transpose_b ? Shape{5, 70, 301} : Shape{5, 301, 70};
    ExpectRight({{"batch",
                  op::MatMul{false, transpose_b},
                  {UniformInput({5, 3, 301}, 1), UniformInput(b, 2)}}},
                "few rows");
  }
}

// The first is cut along its depth, and the second into several pieces a thread.
TEST_P(CpuTargetTest, AProductsBitsDoNotDependOnTheThreads) {
  for (const Shape& size : {Shape{21, 35, 3301}, {701, 67, 97}}) {
    for (const bool transposed : {false, true}) {
      const OpCase product = ProductCase(size[0], size[1], size[2], transposed, !transposed);
      ExpectRight({product});
      if (Runs(product, "GEMM")) {
        EXPECT_EQ(Result(1, product), Result(3, product));
      }
    }
  }
}

TEST_P(CpuTargetTest, ConvolutionsOfSeveralChunksAndBlocks) {
  ExpectRight(ConvCases({13, 8, 9, 3}, 20, 5, 2), "implicit GEMM");
  ExpectRight(ConvCases({4, 37, 35, 2}, 5, 3, 0, 2), "implicit GEMM");
  ExpectRight(ConvCases({3, 3, 4, 260}, 34, 3, 1, 1, 2), "implicit GEMM");
}

TEST_P(CpuTargetTest, PointwiseConvolutionsAsPlainProducts) {
  ExpectRight(ConvCases({2, 2, 3, 331}, 301, 1, 0));
  ExpectRight(ConvCases({3, 4, 5, 7}, 9, 1, 0));
  ExpectRight(ConvCases({3, 4, 5, 7}, 9, 1, 1), "implicit GEMM");
}

TEST_P(CpuTargetTest, ConvolutionsOfManyFiltersOnTheirPatches) {
  ExpectRight(ConvCases({2, 6, 7, 17}, 131, 3, 1, 2), "on patches");
  ExpectRight(ConvCases({3, 6, 5, 19}, 128, 1, 0, 2), "on patches");
  ExpectRight(ConvCases({1, 2, 3, 16}, 129, 1, 1), "on patches");
  ExpectRight(ConvCases({1, 9, 8, 16}, 32, 3, 1, 2), "on patches");
}

TEST_P(CpuTargetTest, WinogradOfFewTilesAndManyWeights) {
  ExpectRight(ConvCases({3, 7, 6, 77}, 75, 3, 1), "Winograd by weights");
  ExpectRight(ConvCases({5, 8, 8, 141}, 99, 3, 1), "Winograd by weights");
  ExpectRight(ConvCases({5, 11, 16, 47}, 31, 3, 1), "Winograd by weights");
  const std::vector<OpCase> five = ConvCases({3, 8, 12, 32}, 31, 5, 2);
  ExpectRight({five[0], five[1]}, "Winograd by weights");
  ExpectRight({five[2]}, "implicit GEMM");  // Too few terms for the rounding of the transforms.
}

TEST_P(CpuTargetTest, WinogradWithPartialTilesAndVectors) {
  ExpectRight(ConvCases({7, 15, 19, 16}, 29, 3, 1), "Winograd");
  ExpectRight(ConvCases({7, 18, 17, 31}, 16, 3, 0), "Winograd");
  ExpectRight(ConvCases({5, 11, 16, 32}, 31, 5, 2), "Winograd");
}

// Several bands, blocks of channels and parts of dw, and cells that no window reaches.
TEST_P(CpuTargetTest, DepthwiseConvolutionsOnAnyNumberOfThreads) {
  for (const auto& cases :
       {ConvCases({3, 9, 8, 32}, 32, 3, 1, 1, 32), ConvCases({2, 30, 41, 5}, 5, 5, 2, 2, 5),
        ConvCases({35, 4, 4, 139}, 139, 3, 0, 2, 139), ConvCases({1, 3, 3, 19}, 19, 7, 3, 1, 19)}) {
    ExpectRight(cases, "depthwise");
    for (const OpCase& op_case : cases) EXPECT_EQ(Result(1, op_case), Result(3, op_case));
  }
}

// These go to oneDNN in a build that has it.
TEST_P(CpuTargetTest, ConvolutionsOfNarrowGroups) {
  ExpectRight(ConvCases({3, 9, 8, 32}, 32, 3, 1, 1, 8));
  ExpectRight(ConvCases({1, 9, 8, 16}, 32, 3, 1, 2, 16));
}

// A strip's width follows the target's.
TEST_P(CpuTargetTest, AttentionOverSeveralStripsOnAnyNumberOfThreads) {
  for (const OpCase& op_case : OpCases()) {
    if (!op_case.Title().starts_with("Attention") ||
        (op_case.name != "dropout" && op_case.name != "causal_masked_odd" &&
         op_case.name != "segments" && op_case.name != "cache")) {
      continue;
    }
    ExpectRight({op_case});
    EXPECT_EQ(Result(1, op_case), Result(3, op_case));
  }
}

TEST_P(CpuTargetTest, AttentionOfFewHeadsInSeveralParts) {
  for (const OpCase& op_case : AttentionCases(133, 3, 10)) {
    ExpectRight({op_case});
    EXPECT_EQ(Result(1, op_case), Result(3, op_case));
  }
}

TEST_P(CpuTargetTest, BroadcastsOfShortAndLongPeriods) {
  const std::vector<Instruction> code = {Load(0),
                                         Load(1),
                                         {Operator::kMultiply, {1, 1}},
                                         Load(2),
                                         {Operator::kAdd, {0, 2}},
                                         {Operator::kMultiply, {3, 4}}};
  for (const int64_t channels : {3, 20, 67, 1031, 8209}) {
    const int64_t rows = 50000 / channels;
    ExpectRight({MapCase({rows, channels}, code,
                         {UniformInput({rows, channels}, 1), UniformInput({1, channels}, 2),
                          WholeInput({{rows, 1}, DType::kInt32}, 3, -9, 9)})});
  }
}

TEST_P(CpuTargetTest, AnElementsBitsDoNotDependOnItsPlaceOrOnTheThreads) {
  constexpr int64_t kCount = 50021;
  constexpr int64_t kPeriod = 7;
  const CaseInput x = {{{kCount}},
                       [](int64_t i) { return static_cast<double>(i % kPeriod + 1) * 0.375; }};
  for (const Operator op :
       {Operator::kExp, Operator::kLog, Operator::kCos, Operator::kTanh, Operator::kSigmoid,
        Operator::kSqrt, Operator::kLog1p, Operator::kErf}) {
    const std::vector<double> y = Result(3, MapCase({kCount}, {Load(0), {op}}, {x}));
    EXPECT_TRUE(std::equal(y.begin() + kPeriod, y.end(), y.begin()));
    // A one-element input is computed apart from the tiles.
    EXPECT_EQ(Result(1, MapCase({1}, {Load(0), {op}}, {Given({x.value(0)})}))[0], y[0]);
  }
}

TEST_P(CpuTargetTest, FusingExpressionsKeepsTheirBits) {
  const Shape shape = {1003};
  const CaseInput a = UniformInput(shape, 1);
  const CaseInput b = UniformInput(shape, 2);
  const auto binary = [&](Operator op, const CaseInput& left, const CaseInput& right) {
    return Given(Result(1, MapCase(shape, {Load(0), Load(1), {op, {0, 1}}}, {left, right})));
  };
  const CaseInput sum = binary(Operator::kAdd, binary(Operator::kMultiply, a, b), a);
  const std::vector<Instruction> fused = {Load(0),
                                          Load(1),
                                          {Operator::kMultiply, {0, 1}},
                                          {Operator::kAdd, {2, 0}},
                                          {Operator::kTanh, {3}}};
  EXPECT_EQ(Result(1, MapCase(shape, fused, {a, b})),
            Result(1, MapCase(shape, {Load(0), {Operator::kTanh}}, {sum})));
}

// The reference rounds after each operator, and allows these no error.
TEST_P(CpuTargetTest, AnOperatorIsRoundedAndTakesTheOneBeforeItAsAnyOperand) {
  using enum Operator;
  const Shape shape = {601};
  const std::vector<CaseInput> inputs = {UniformInput(shape, 1), UniformInput({1}, 2),
                                         UniformInput(shape, 3)};
  for (const Operator op :
       {kAdd, kSubtract, kMultiply, kDivide, kMin, kMax, kGreater, kEqual, kSelect}) {
    for (const Instruction& last : {Instruction{op, {3, 2, 0}}, Instruction{op, {2, 3, 0}},
                                    Instruction{op, {3, 3, 0}}, Instruction{op, {0, 2, 3}}}) {
      ExpectRight({MapCase(shape, {Load(0), Load(1), Load(2), {kMultiply, {0, 1}}, last}, inputs)});
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Simd, CpuTargetTest,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& info) { return hwy::TargetName(info.param); });

TEST(CpuTest, LongSumsAreRightAndDoNotDependOnTheThreads) {
  for (const Shape& shape : {Shape{1, 9001, 20}, {2, 67, 2053}, {3, 50021, 1}}) {
    const OpCase sum = {ToString(shape), op::Sum{}, {UniformInput(shape, 1, 0, 1)}};
    EXPECT_TRUE(MatchesReference(*OpenCpu(3), sum));
    EXPECT_EQ(Result(1, sum), Result(3, sum));
  }
}

// Whoever has the first piece is held until all the others are done.
TEST(CpuTest, ADeckDealsEveryItemOnceThoughAThreadFallsBehind) {
  const cpu::Deck deck(cpu::Team(3), 1001, cpu::Team::kLeastCost);
  ASSERT_GT(deck.pieces(), 2 * deck.threads());
  std::vector<std::atomic<int>> visits(deck.items());
  std::atomic<int> done = 0;
  deck.Deal([&](cpu::Share piece, int /*thread*/) {
    while (piece.index == 0 && omp_get_num_threads() > 1 && done < deck.pieces() - 1) {
      std::this_thread::yield();
    }
    for (int64_t item = piece.begin; item < piece.end; ++item) ++visits[item];
    ++done;
  });
  EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), deck.items());
}

TEST(CpuTest, CapturedLoopsShareOneParallelRegionUnlessALibraryNeedsItsOwn) {
  const cpu::Team team(3);
  for (const bool has_library : {false, true}) {
    std::vector<int> visits(7);
    int level = 0;
    bool fails = false;
    const std::function<void()> run = team.Capture([&] {
      level = omp_get_level();
      for (int count = 2; count <= std::ssize(visits); ++count) {
        team.For(count, cpu::Team::kLeastCost, [&](cpu::Share share) {
          for (int64_t i = share.begin; i < share.end; ++i) ++visits[i];
        });
      }
      if (has_library) cpu::Team::NoteForeignRegion();
      if (fails) throw RunFailed("on purpose");
    });
    run();
    run();
    EXPECT_EQ(level, has_library ? 0 : 1);
    fails = true;
    EXPECT_RUN_FAILED(run(), "on purpose");
    EXPECT_EQ(visits, (std::vector{18, 18, 15, 12, 9, 6, 3}));
  }
}

TEST(CpuTest, DenormalsAreFlushedInEveryThreadButNotInTheCallerAfterwards) {
  constexpr int64_t kCount = 200000;
  const OpCase square = MapCase({kCount}, {Load(0), {Operator::kMultiply}},
                                {UniformInput({kCount}, 1, 1e-20, 2e-20)});
  EXPECT_EQ(std::ranges::count(Result(3, square), 0), kCount);
  for (OpCase grouped : ConvCases({4, 9, 8, 32}, 32, 3, 1, 1, 8)) {
    grouped.inputs.resize(2);
    for (CaseInput& input : grouped.inputs) input = UniformInput(input.type.shape, 1, 1e-21, 2e-21);
    const std::vector<double> y = Result(3, grouped);
    EXPECT_EQ(std::ranges::count(y, 0), std::ssize(y)) << grouped.Title();
  }
  const volatile float least = std::numeric_limits<float>::min();
  EXPECT_GT(least / 2, 0);
}

TEST(CpuTest, ANaNWinsAMaximumWhereverItLies) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  CaseInput x = Given({nan, 1, 2, 1, nan, 2, 1, 2, nan, 1, 3, 2});
  x.type.shape = {1, 12, 1};
  const std::vector<double> y = Result(1, {"nan", op::Pool{{{3}, {3}, {0}, {0}, {1}}}, {x}});
  EXPECT_TRUE(std::isnan(y[0]) && std::isnan(y[1]) && std::isnan(y[2]));
  EXPECT_EQ(y[3], 3);
}

TEST(CpuTest, ATensorLargerThanMemoryIsRefusedBeforeItIsPlanned) {
  const TensorType huge = {{1 << 20, 1 << 20}};
  EXPECT_RUN_FAILED(OpenCpu(1)->Prepare({op::MatMul{}, {huge, huge}, {huge}}), "out of memory");
}

}  // namespace
}  // namespace lionet
