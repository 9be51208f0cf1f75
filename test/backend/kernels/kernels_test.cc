// The plans and the binary cache, which need no device.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "backend/kernels/binary_cache.h"
#include "backend/kernels/planner.h"
#include "backend/kernels/tiling.h"
#include "runtime/op_cases/cases.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet::kernels {
namespace {

namespace fs = std::filesystem;

constexpr DeviceLimits kLargeGpu = {1024, 49152, 132};

Plan PlanFor(const Op& op, const std::vector<TensorType>& inputs, const DeviceLimits& limits,
             uint64_t alignment = kAlignment) {
  return MakePlan({op, inputs, OutputTypes(op, inputs), alignment}, limits);
}

bool Defines(const Launch& launch, const std::string& definition) {
  return launch.source.find("#define " + definition + "\n") != std::string::npos;
}

TEST(PlanTest, EveryCaseKeepsToTheGroupSizeAndOnlyMapsAreExact) {
  for (const int group_size : {1, 3, 16, 64, 100, 1024}) {
    for (const OpCase& op_case : OpCases()) {
      const Plan plan = MakePlan(op_case.MakeSignature(), {group_size, 1024, 10});
      EXPECT_FALSE(plan.launches.empty() || plan.implementation.empty()) << op_case.Title();
      for (const Launch& launch : plan.launches) {
        EXPECT_LE(launch.group_size, group_size) << op_case.Title();
        EXPECT_EQ(launch.exact, std::holds_alternative<op::Map>(op_case.op)) << op_case.Title();
      }
    }
  }
}

TEST(PlanTest, NoKernelNamesHalfDoubleOrAnAtomic) {
  for (const auto& [name, text] : EmbeddedFiles()) {
    for (const std::string_view word : {"half", "double", "atomic_", "atomicAdd"}) {
      EXPECT_EQ(text.find(word), std::string_view::npos) << word << " in " << name;
    }
  }
}

TEST(PlanTest, IndicesHave64BitsOnlyForHugeTensors) {
  const auto launch = [](int64_t rows) {
    return PlanFor(op::Softmax{}, {{{rows, 1024}}}, kLargeGpu).launches.at(0);
  };
  EXPECT_TRUE(Defines(launch(1 << 20), "WIDE_INDEX 0"));
  EXPECT_TRUE(Defines(launch(1 << 21), "WIDE_INDEX 1"));
}

TEST(PlanTest, TooManyGroupsAreRefused) {
  EXPECT_RUN_FAILED(PlanFor(op::Lrn{}, {{{int64_t{1} << 34, 1}}}, {1}), "Lrn", "smaller batch");
}

TEST(PlanTest, AccessesAreAsWideAsAlignmentAndShapeAllow) {
  const auto launch = [](int64_t channels, uint64_t alignment) {
    return PlanFor(op::Lrn{}, {{{100000, channels}}}, kLargeGpu, alignment).launches.at(0);
  };
  EXPECT_TRUE(Defines(launch(32, 16), "WIDTH 4"));
  EXPECT_TRUE(Defines(launch(32, 8), "WIDTH 2"));
  EXPECT_TRUE(Defines(launch(50, 16), "WIDTH 2"));
  EXPECT_TRUE(Defines(launch(32, 4), "WIDTH 1"));
}

TEST(PlanTest, Bf16MovesSixteenBytesAtOnceAndCountsOffsetsInItsOwnSize) {
  const TensorType x = {{1000, 20, 128}, DType::kBfloat16};
  const Signature slice = {op::Slice{3, 1}, {x}, {{{1000, 1, 128}, DType::kBfloat16}}};
  const Launch launch = MakePlan(slice, kLargeGpu).launches.at(0);
  EXPECT_TRUE(Defines(launch, "WIDTH 8"));
  EXPECT_EQ(launch.operands.at(0).offset, 3 * 128 * 2);
}

TEST(PlanTest, AttentionsTilesFitTheDevice) {
  const auto name = [](const DeviceLimits& limits) {
    return PlanFor(op::Attention{.packed_key_heads = 4}, {{{2, 1024, 12, 64}}}, limits)
        .implementation;
  };
  EXPECT_EQ(name(kLargeGpu), "tiled attention 64x64");
  EXPECT_EQ(name({256, 32768, 10}), "tiled attention 32x32");
  EXPECT_EQ(name({16, 32768, 10}), "tiled attention 16x16");
  EXPECT_EQ(name({256, 1024, 10}), "tiled attention 8x8");
}

TEST(PlanTest, ASmallTablesGradientIsCutIntoPartsThatFillTheDevice) {
  const std::vector<TensorType> inputs = {{{16384, 384}}, {{16384}, DType::kInt32}};
  EXPECT_GE(PlanFor(op::GatherGrad{65}, inputs, kLargeGpu).launches.at(0).groups, 8 * 132);
  EXPECT_EQ(PlanFor(op::GatherGrad{50257}, inputs, kLargeGpu).scratch_bytes, 0);
}

TEST(PlanTest, TheStepsOfASequenceShareOneProgram) {
  const auto source = [](int64_t step) {
    return PlanFor(op::Slice{step, 1}, {{{50, 20, 128}}}, kLargeGpu).launches.at(0).source;
  };
  EXPECT_EQ(source(3), source(19));
}

TEST(PlanTest, ASumTakesASecondLaunchOnlyIfItsColumnsCannotFillTheDevice) {
  EXPECT_EQ(PlanFor(op::Sum{}, {{{1, 256, 2500}}}, kLargeGpu).launches.size(), 1);
  const Plan tall = PlanFor(op::Sum{}, {{{1, 102400, 32}}}, kLargeGpu);
  ASSERT_EQ(tall.launches.size(), 2);
  EXPECT_GE(tall.launches[0].groups, kLargeGpu.compute_units);
}

TEST(TilingTest, FollowsTheDevice) {
  const Product square = {1, 4096, 4096, 4096, {true, 4}, {false, 4}};
  const Tiling large = ChooseTiling(square, kLargeGpu);
  EXPECT_GE(large.tile_m * large.tile_n, 64 * 128);
  EXPECT_EQ(large.splits, 1);
  EXPECT_LE(ChooseTiling(square, {256, 1024, 1}).local_bytes(), 1024);

  const Product deep = {1, 32, 64, 100000, {false, 4}, {false, 4}};
  const Tiling split = ChooseTiling(deep, kLargeGpu);
  EXPECT_GE(split.tiles(deep) * split.splits, kLargeGpu.compute_units / 2);
}

std::vector<fs::path> Entries(const fs::path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

TEST(BinaryCacheTest, AnEntryBelongsToItsSourceOptionsAndDevice) {
  const TempDir folder;
  const std::string binary("a\0b\n", 4);
  BinaryCache(folder / "new/folder", "gpu").Store("source", "-O", binary);
  const BinaryCache cache(folder / "new/folder", "gpu");
  EXPECT_EQ(cache.Load("source", "-O"), binary);
  EXPECT_FALSE(cache.Load("other", "-O"));
  EXPECT_FALSE(cache.Load("source", ""));
  EXPECT_FALSE(cache.Load("Osource", "-"));
  EXPECT_FALSE(BinaryCache(folder / "new/folder", "newer driver").Load("source", "-O"));
}

TEST(BinaryCacheTest, ACorruptEntryIsAbsentUntilItIsStoredAgain) {
  const TempDir folder;
  const BinaryCache cache(folder.path(), "gpu");
  cache.Store("source", "", "binary");
  const fs::path entry = Entries(folder.path()).at(0);
  const std::string sound = FileContents(entry);
  const std::string cut = sound.substr(0, sound.size() - 1);
  for (const std::string& corrupt : {std::string(), cut, cut + "x", sound + "x"}) {
    folder.Write(entry.filename(), corrupt);
    EXPECT_FALSE(cache.Load("source", ""));
    cache.Store("source", "", "binary");
    EXPECT_EQ(cache.Load("source", ""), "binary");
  }
}

TEST(BinaryCacheTest, AFolderThatCannotBeWrittenKeepsNothing) {
  const TempDir folder;
  for (const fs::path& place : {folder.Write("file", "") / "cache", fs::path()}) {
    const BinaryCache cache(place, "gpu");
    cache.Store("source", "", "binary");
    EXPECT_FALSE(cache.Load("source", ""));
  }
}

TEST(BinaryCacheTest, WritersAtOnceNeverShowAPartOfAnEntry) {
  const TempDir folder;
  const BinaryCache cache(folder.path(), "gpu");
  const std::string binary(100000, 'b');
  const auto work = [&] {
    for (int i = 0; i < 20; ++i) {
      cache.Store("source", "", binary);
      EXPECT_TRUE(cache.Load("source", "") == binary);
    }
  };
  std::thread other(work);
  work();
  other.join();
  EXPECT_EQ(Entries(folder.path()).size(), 1);
}

}  // namespace
}  // namespace lionet::kernels
