// The builder of attention: what each option hides, and which copies it folds away.
#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "graph/differentiate.h"
#include "graph/graph_runner.h"
#include "graph/passes.h"

namespace lionet {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;
using Values = std::vector<Value>;

TEST(AttentionTest, EachOptionHidesItsKeys) {
  Graph graph;
  const auto row = [&](const std::vector<float>& numbers) {
    return Constant(graph, {1, std::ssize(numbers)}, numbers);
  };
  // With q = k = 0, a query gives the mean of the values that it sees.
  const Value v = Constant(graph, {1, 4, 1, 1}, {1, 2, 6, 12});
  const auto expect = [&](const AttentionOptions& options, const std::vector<float>& means) {
    graph.outputs.clear();
    const Value q = Fill(graph, {1, std::ssize(means), 1, 1}, 0);
    graph.AddOutput(Attention(q, v * 0, v, options), {0, 0});
    EXPECT_THAT(RunGraph(Prune(graph), {})[0], Pointwise(FloatNear(1e-5F), means));
  };
  expect({.causal = true, .window = 2}, {1, 1.5, 4, 9});
  expect({.window = 2}, {1.5, 3, 20.0F / 3, 9});
  expect({.window = int64_t{1} << 40}, {5.25});
  expect({.causal = true, .mask = row({0, 0.5, 0, -1})}, {0, 2, 2, 7});
  expect({.window = 1, .lengths = row({2})}, {1, 2, 0, 0});
  expect({.segments = row({7, 3, 7, 7})}, {1, 2, 9, 9});
  expect({.causal = true, .offset = row({1})}, {1.5, 3});
  expect({.causal = true, .offset = row({9})}, {3, 5.25});
  expect({.segments = row({0, 0, 1, 1}), .offset = row({1})}, {1.5, 9});
}

constexpr int64_t kSequences = 2;
constexpr int64_t kSteps = 5;
constexpr int64_t kDepth = 8;

// From rows [N * T or T * N, 8 heads of D] to q, k and v, of 4, 2 and 2 heads.
using Cutter = std::function<Values(Value)>;

Value Swap(Value x) { return Transpose(x, {1, 0, 2, 3}); }

Values Cut(Value x) { return {Slice(x, 2, 0, 4), Slice(x, 2, 4, 2), Slice(x, 2, 6, 2)}; }
Values BatchMajor(Value rows) { return Cut(Reshape(rows, {kSequences, kSteps, -1, kDepth})); }
Values SwappedThenCut(Value rows) {
  return Cut(Swap(Reshape(rows, {kSteps, kSequences, -1, kDepth})));
}
Values CutThenSwapped(Value rows) {
  const Values x = Cut(Reshape(rows, {kSteps, kSequences, -1, kDepth}));
  return {Swap(x[0]), Swap(x[1]), Swap(x[2])};
}

// A product, the attention and a product, with the gradients of the weights. Unless it `folds`,
// q, k and v are made by another layer, and so are taken as they are.
Graph Block(const Cutter& cut, bool time_major, bool folds = true) {
  Graph graph;
  const Value x = graph.AddInput({{kSequences * kSteps, 8}}, {0, 0});
  const Value before = graph.AddInput({{8, 8 * kDepth}}, {1, 0});
  const Value after = graph.AddInput({{4 * kDepth, 8}}, {2, 0});
  const Values qkv = cut(MatMul(x, before));
  if (!folds) graph.scope.layer = "another";
  const Value mixed = Attention(qkv[0], qkv[1], qkv[2], {.causal = true});
  const Value y = MatMul(Reshape(time_major ? Swap(mixed) : mixed, {-1, 4 * kDepth}), after);
  int block = 3;
  graph.AddOutput(y, {block++, 0});
  for (const auto& gradient : Differentiate(graph, {{y.id()}}, {before.id(), after.id()})) {
    graph.AddOutput(gradient.value(), {block++, 0});
  }
  return FuseMaps(graph);
}

// The ops that run, but for the Map that fills y's gradient.
std::vector<std::string> Kernels(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : Lower(graph, Precision::kFp32).nodes) {
    if (node.As<Op>() != nullptr && !node.inputs.empty())
      names.emplace_back(OpName(*node.As<Op>()));
  }
  return names;
}

void ExpectFoldingToKeepResults(const Cutter& cut, bool time_major) {
  const Floats2d inputs = {UniformFloats(kSequences * kSteps * 8, 1), UniformFloats(64 * kDepth, 2),
                           UniformFloats(32 * kDepth, 3)};
  const Graph unfolded = Block(cut, time_major, false);
  EXPECT_THAT(Kernels(unfolded), testing::Contains(testing::AnyOf("Slice", "Resample")));
  EXPECT_EQ(RunGraph(Block(cut, time_major), inputs), RunGraph(unfolded, inputs));
}

TEST(AttentionTest, APackedProductCostsNoCopyInEitherOrderOfRows) {
  for (const auto& [cut, time_major] :
       {std::pair(&BatchMajor, false), {&SwappedThenCut, true}, {&CutThenSwapped, true}}) {
    EXPECT_THAT(Kernels(Block(cut, time_major)),
                ElementsAre("MatMul", "Attention", "MatMul", "MatMul", "MatMul", "AttentionGrad",
                            "MatMul"));
    ExpectFoldingToKeepResults(cut, time_major);
  }
}

TEST(AttentionTest, TensorsThatLieApartCostNoTranspose) {
  const Cutter changed = [](Value rows) {
    const Values x = Cut(Reshape(rows, {kSteps, kSequences, -1, kDepth}));
    return Values{Swap(Tanh(x[0])), Swap(Tanh(x[1])), Swap(x[2])};
  };
  EXPECT_THAT(Kernels(Block(changed, true)), testing::Not(testing::Contains("Transpose")));
  ExpectFoldingToKeepResults(changed, true);
}

TEST(AttentionTest, WhatOnlyLooksPackedOrSwappedKeepsItsMeaning) {
  const auto changed = [](const std::function<Values(const Values&)>& change) {
    ExpectFoldingToKeepResults([&](Value rows) { return change(SwappedThenCut(rows)); }, true);
  };
  changed([](const Values& x) { return Values{x[0], x[2], x[1]}; });
  changed([](const Values& x) { return Values{x[0], x[1], x[1]}; });
  changed([](const Values& x) { return Values{x[0], StopGradient(x[1]), x[2]}; });
  for (const Shape& shape :
       {Shape{kSequences, kSteps, -1, kDepth}, {kSteps, kSequences, -1, kDepth}}) {
    // Slices of the steps, and a swap of other axes than the sequences and the steps.
    ExpectFoldingToKeepResults(
        [&](Value rows) {
          Values x = Cut(Reshape(Swap(Reshape(rows, shape)), {kSequences, 1, 8, -1}));
          for (Value& part : x) part = Reshape(part, {kSequences, kSteps, -1, kDepth});
          return x;
        },
        false);
    ExpectFoldingToKeepResults([&](Value rows) { return BatchMajor(Swap(Reshape(rows, shape))); },
                               false);
  }
}

}  // namespace
}  // namespace lionet
