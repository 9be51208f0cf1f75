// A bottleneck's batch norm from the convolution's input, against the norm as it is written.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "graph/differentiate.h"
#include "graph/graph_runner.h"
#include "graph/passes.h"

namespace lionet {
namespace {

using testing::Each;
using testing::Lt;

struct Block {
  int64_t samples = 6;
  int64_t filters = 40;
  int64_t stride = 1;
  std::vector<ValueId> trained = {0, 1, 2, 3, 5};  // See the shapes in Build.
  bool follows_y = true;  // Whether dy is nearly a multiple of y. Else it is noise.
  bool shows_product = false;
};

// Its outputs are y, the statistics and the gradients.
Graph Build(const Block& block) {
  Graph graph;
  std::vector<Value> in;
  const int64_t filters = block.filters;
  const int64_t side = 10 / block.stride;
  for (const Shape& shape : {Shape{block.samples, 10, 10, 8},
                             {filters, 1, 1, 8},
                             {filters},
                             {filters},
                             {block.samples, side, side, filters},
                             {8, 3, 3, 8},
                             {block.samples, side, side, filters}}) {
    in.push_back(graph.AddInput({shape}, {static_cast<int>(in.size()), 0}));
  }
  const Window window = {{1, 1}, {block.stride, block.stride}, {0, 0}, {0, 0}, {1, 1}};
  const Value h = Convolve(in[0], in[5], {}, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1) + 2;
  const Value x = Convolve(h, in[1], {}, window, 1);
  const Normalized norm = BatchNorm(x, in[2], in[3], 1e-5F);
  const Value y = Tanh(norm.output + in[4]);
  std::vector<Value> outputs = {y, norm.mean, norm.variance};
  const Value loss = y * (block.follows_y ? y : in[6]);
  for (const auto& gradient : Differentiate(graph, {{loss.id()}}, block.trained)) {
    outputs.push_back(gradient.value());
  }
  if (block.shows_product) outputs.push_back(x);
  int number = 7;
  for (const Value output : outputs) graph.AddOutput(output, {number++, 0});
  return Prune(graph);
}

bool HasMoments(const Graph& graph) {
  return std::ranges::any_of(graph.nodes,
                             [](const Node& node) { return node.AsOp<op::Moments>(); });
}

// For each output, the norm of the difference over the norm. bfloat16 holds `exact_weights`.
std::vector<double> Errors(const Graph& actual, const Graph& expected, bool exact_weights) {
  Floats2d inputs;
  for (int i = 0; i < 7; ++i) inputs.push_back(UniformFloats(expected.types[i].elements(), i));
  for (float& weight : inputs[1]) weight = exact_weights ? std::round(weight * 128) / 128 : weight;
  const Floats2d ours = RunGraph(actual, inputs);
  const Floats2d theirs = RunGraph(expected, inputs);
  std::vector<double> errors;
  for (size_t block = inputs.size(); block < theirs.size(); ++block) {
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < theirs[block].size(); ++i) {
      error += std::pow(ours[block][i] - theirs[block][i], 2);
      norm += std::pow(theirs[block][i], 2);
    }
    errors.push_back(std::sqrt(error / norm));
  }
  return errors;
}

TEST(FactorBatchNormsTest, KeepsTheResultsWhateverIsFrozen) {
  for (const std::vector<ValueId>& trained : {Block().trained, {1, 2, 3}, {0}, {1}}) {
    const Graph graph = Build({.trained = trained});
    const Graph factored = FactorBatchNorms(graph, 1);
    EXPECT_FALSE(HasMoments(factored));
    for (const double error : Errors(factored, graph, true)) EXPECT_LT(error, 1e-5);
  }
}

// For each output, its error in bfloat16 over that of the norm as it is written.
std::vector<double> RelativeRounding(const Block& block) {
  const Graph graph = Build(block);
  const auto errors = [&](const Graph& form) {
    return Errors(NarrowTo(DType::kBfloat16, FuseMaps(form)), graph, false);
  };
  std::vector<double> ratios = errors(FactorBatchNorms(graph, 1));
  std::ranges::transform(ratios, errors(graph), ratios.begin(), std::divides());
  return ratios;
}

// Over so many rows, the terms that the rows share are under half a step of bfloat16.
TEST(FactorBatchNormsTest, RoundsAboutAsTheWrittenNormDoes) {
  EXPECT_THAT(RelativeRounding({.samples = 2000, .filters = 24, .follows_y = false}),
              Each(Lt(1.5)));
}

// The rounding of the C x C matrix is then magnified, and is the same in every row, so that it
// does not average out in the gradient of an earlier layer's weights.
TEST(FactorBatchNormsTest, WhereTheNormCancelsMostOfAGradientOnlyEarlierLayersRoundMore) {
  const std::vector<double> ratios = RelativeRounding({.samples = 500});
  EXPECT_THAT(std::vector(ratios.begin(), ratios.end() - 1), Each(Lt(1.5)));
  EXPECT_LT(ratios.back(), 10);
}

TEST(FactorBatchNormsTest, LeavesWhatItWouldNotSave) {
  EXPECT_TRUE(HasMoments(FactorBatchNorms(Build({}))));
  for (const Block& block :
       {Block{.filters = 16}, {.stride = 2}, {.trained = {2, 3}}, {.shows_product = true}}) {
    EXPECT_TRUE(HasMoments(FactorBatchNorms(Build(block), 1)));
  }
}

TEST(FactorBatchNormsTest, AGpuStoresNeitherTheProductNorItsGradient) {
  const Graph lowered = Lower(Build({.samples = 10000}), Precision::kBf16);
  EXPECT_FALSE(HasMoments(lowered));
  const auto conv = std::ranges::find_if(
      lowered.nodes, [](const Node& node) { return node.AsOp<op::Conv>() != nullptr; });
  const std::vector<ValueId> roots = lowered.Roots();
  const auto reads_it = [&](const Node& node) {
    return IsWork(node) && std::ranges::any_of(node.inputs, [&](ValueId input) {
             return roots[input] == conv->outputs[0];
           });
  };
  EXPECT_EQ(std::ranges::count_if(lowered.nodes, reads_it), 1);
  EXPECT_TRUE(HasMoments(Lower(Build({.samples = 10000}), Precision::kFp32)));
}

}  // namespace
}  // namespace lionet
