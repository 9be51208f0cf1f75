#include "train/exchange/tree_sum.h"

#include <gtest/gtest.h>

#include "graph/graph_runner.h"

namespace lionet {
namespace {

// The tree from its root down, as text: the left child takes the largest power of two that leaves
// something for the right.
std::string Tree(Range run) {  // NOLINT(misc-no-recursion)
  if (run.size() == 1) return std::to_string(run.first);
  const auto middle = run.first + std::bit_floor(static_cast<uint64_t>(run.size() - 1));
  return "(" + Tree({run.first, static_cast<int64_t>(middle)}) + " " +
         Tree({static_cast<int64_t>(middle), run.end}) + ")";
}

TEST(TreeSumTest, AnyDealOfMicroBatchesIsSummedInTheSameTree) {
  for (int64_t leaves = 1; leaves <= 21; ++leaves) {
    for (int64_t workers = 1; workers <= leaves; ++workers) {
      std::vector<std::pair<Range, std::string>> stack;
      for (int64_t worker = 0; worker < workers; ++worker) {
        for (Range run : Subtrees(Part(leaves, workers, worker), leaves)) {
          std::string sum = Tree(run);
          for (; !stack.empty() && AreSiblings(stack.back().first, run, leaves); stack.pop_back()) {
            run.first = stack.back().first.first;
            sum.insert(0, "(" + stack.back().second + " ").append(")");
          }
          stack.emplace_back(run, sum);
        }
      }
      ASSERT_EQ(stack.size(), 1) << leaves << " leaves, " << workers << " workers";
      EXPECT_EQ(stack[0].second, Tree({0, leaves}));
    }
  }
}

TEST(TreeSumTest, ARunIsCutIntoTheLargestSubtrees) {
  EXPECT_EQ(Subtrees({1, 11}, 16), std::vector<Range>({{1, 2}, {2, 4}, {4, 8}, {8, 10}, {10, 11}}));
  EXPECT_EQ(Subtrees({4, 11}, 11), std::vector<Range>({{4, 8}, {8, 11}}));
  EXPECT_EQ(Subtrees({0, 11}, 11), std::vector<Range>({{0, 11}}));
}

TEST(TreeSumTest, TheAdderAddsInPlace) {
  Device device = OpenTestDevice();
  const Blocks blocks = UploadBlocks(device, {{1, 2, 3}, {10, 20, 30}});
  Adder adder(device);
  adder.Prepare(blocks[0].size);
  adder.Add(blocks[0], blocks[1], blocks[0]);
  adder.Add(blocks[0], blocks[1], blocks[0]);
  EXPECT_EQ(device.Read(blocks[0]), std::vector<float>({21, 42, 63}));
}

}  // namespace
}  // namespace lionet
