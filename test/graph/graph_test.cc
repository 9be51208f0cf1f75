// Gradient rules, broadcasting and shape rules.
#include <gmock/gmock.h>

#include <numeric>

#include "graph/attend_over_time.h"
#include "graph/differentiate.h"
#include "graph/graph_runner.h"
#include "support/errors.h"
#include "support/finite_differences.h"

namespace lionet {
namespace {

using testing::ElementsAre;
using Values = std::vector<Value>;

struct Rule {
  std::string name;
  std::vector<Shape> shapes;
  Value (*function)(const Values&);

  friend void PrintTo(const Rule& rule, std::ostream* out) { *out << rule.name; }
};

Value Indices(Graph& graph) { return Cast(Constant(graph, {4}, {2, 0, 2, 1}), DType::kInt32); }

template <bool kTransposeA, bool kTransposeB>
Value Product(const Values& x) {
  return MatMul(x[0], x[1], {kTransposeA, kTransposeB});
}

std::vector<Rule> ElementwiseRules() {
  const std::vector<Shape> one = {{2, 3}};
  const std::vector<Shape> two = {{2, 3}, {2, 3}};
  return {
      {"Negate", one, [](const Values& x) { return -x[0]; }},
      {"Abs", one, [](const Values& x) { return Abs(x[0]); }},
      {"Floor", one, [](const Values& x) { return Floor(x[0] * 2) * x[0]; }},
      {"Sqrt", one, [](const Values& x) { return Sqrt(x[0] + 1.5F); }},
      {"Exp", one, [](const Values& x) { return Exp(x[0]); }},
      {"Log", one, [](const Values& x) { return Log(x[0] + 1.5F); }},
      {"Tanh", one, [](const Values& x) { return Tanh(x[0]); }},
      {"Sigmoid", one, [](const Values& x) { return Sigmoid(x[0]); }},
      {"Relu", one, [](const Values& x) { return Relu(x[0]); }},
      {"Log1p", one, [](const Values& x) { return Log1p(x[0] * 0.5F); }},
      {"Erf", one, [](const Values& x) { return Erf(x[0] * 2); }},
      {"LeakyRelu", one, [](const Values& x) { return LeakyRelu(x[0], 0.2F); }},
      {"Gelu", one, [](const Values& x) { return Gelu(x[0] * 3); }},
      {"GeluTanh", one, [](const Values& x) { return GeluTanh(x[0] * 3); }},
      {"Silu", one, [](const Values& x) { return Silu(x[0] * 3); }},
      {"SigmoidCrossEntropy",
       {{2, 3}, {3}},
       [](const Values& x) { return SigmoidCrossEntropy(x[0] * 4, x[1]); }},
      {"Add", two, [](const Values& x) { return x[0] + x[1]; }},
      {"Subtract", two, [](const Values& x) { return x[0] - x[1]; }},
      {"Multiply", two, [](const Values& x) { return x[0] * x[1]; }},
      {"Square", one, [](const Values& x) { return x[0] * x[0]; }},
      {"Divide", two, [](const Values& x) { return x[0] / (x[1] + 2); }},
      {"ConstantFirst", one, [](const Values& x) { return 3 / (2 - x[0]) + Min(0, x[0]); }},
      {"Min", two, [](const Values& x) { return Min(x[0], x[1]); }},
      {"Max", two, [](const Values& x) { return Max(x[0], x[1]); }},
      {"Comparisons", two,
       [](const Values& x) { return Greater(x[0], x[1]) * x[0] + Equal(x[0], x[1]) + x[1]; }},
      {"Select", two, [](const Values& x) { return Select(Greater(x[0], 0), x[0], x[1]); }},
      {"RowTimesColumn", {{3, 1}, {4}}, [](const Values& x) { return x[0] * x[1]; }},
      {"TimesOneNumber", {{2, 3}, {1}}, [](const Values& x) { return x[0] * x[1]; }},
      {"ApartAxes", {{2, 3, 2, 2}, {1, 3, 1, 1}}, [](const Values& x) { return x[0] * x[1]; }},
      {"Broadcast",
       {{2, 1}},
       [](const Values& x) {
         return Broadcast(x[0], {3, 2, 4});
       }},
  };
}

std::vector<Rule> StructuralRules() {
  const std::vector<Shape> cube = {{2, 4, 3}};
  return {
      {"Reshape", cube,
       [](const Values& x) {
         return Reshape(x[0], {-1, 2});
       }},
      {"Transpose", cube,
       [](const Values& x) {
         return Transpose(x[0], {1, 2, 0});
       }},
      {"SliceInside", cube, [](const Values& x) { return Slice(x[0], 1, 1, 2); }},
      {"SlicesAtTheEnds", cube,
       [](const Values& x) { return Slice(x[0], -1, 0, 2) * Slice(x[0], -1, 1, 2); }},
      {"Concat",
       {{2, 1}, {2, 3}},
       [](const Values& x) {
         return Concat({x[0], x[1], x[0]}, 1);
       }},
      {"Sums", cube, [](const Values& x) { return Sum(x[0], 0) * Sum(x[0], 1) + Sum(x[0], -1); }},
      {"Gather", {{4, 2}}, [](const Values& x) { return Gather(x[0], Indices(x[0].graph())); }},
      {"MatMulNN", {{2, 3}, {3, 4}}, Product<false, false>},
      {"MatMulNT", {{2, 3}, {4, 3}}, Product<false, true>},
      {"MatMulTN", {{3, 2}, {3, 4}}, Product<true, false>},
      {"MatMulTT", {{3, 2}, {4, 3}}, Product<true, true>},
      {"BatchedWithBias",
       {{2, 2, 3}, {2, 3, 4}, {4}},
       [](const Values& x) { return MatMul(x[0], x[1], {.bias = x[2]}); }},
      {"Convolution1d",
       {{2, 7, 2}, {4, 2, 1}, {4}},
       [](const Values& x) {
         return Convolve(x[0], x[1], x[2], {{2}, {2}, {1}, {0}, {2}}, 2);
       }},
      {"Convolution3d",
       {{1, 3, 2, 3, 2}, {2, 2, 1, 2, 2}},
       [](const Values& x) {
         return Convolve(x[0], x[1], {}, {{2, 1, 2}, {1, 1, 2}, {0, 0, 1}, {1, 0, 1}, {1, 1, 1}});
       }},
      {"Softmax", cube, [](const Values& x) { return Softmax(x[0]); }},
      {"CrossEntropy",
       {{4, 3}},
       [](const Values& x) { return SoftmaxCrossEntropy(x[0], Indices(x[0].graph())).loss; }},
      {"Probabilities",
       {{4, 3}},
       [](const Values& x) {
         return SoftmaxCrossEntropy(x[0], Indices(x[0].graph())).probabilities;
       }},
  };
}

template <ResizeMode kMode>
Value Resized(const Values& x) {
  return Resize(x[0], {7, 2}, kMode);
}

std::vector<Rule> ImageRules() {
  const std::vector<Shape> image = {{2, 3, 5, 2}};
  return {
      {"Nearest", image, Resized<ResizeMode::kNearest>},
      {"Linear", image, Resized<ResizeMode::kLinear>},
      {"LinearCorners", image, Resized<ResizeMode::kLinearCorners>},
      {"Area", image, Resized<ResizeMode::kArea>},
      {"TransposedConvolution",
       {{2, 2, 3, 4}, {4, 3, 2, 3}, {6}},
       [](const Values& x) {
         return ConvolveTransposed(x[0], x[1], x[2], {{3, 2}, {2, 3}, {1, 0}, {1, 1}, {1, 2}},
                                   {1, 2}, 2);
       }},
      {"AverageRoundingUp", image,
       [](const Values& x) {
         return PoolRoundingUp(x[0], {{2, 4}, {2, 2}, {0, 1}, {0, 1}, {1, 1}},
                               PoolMode::kAverageWithPadding);
       }},
      {"GlobalPools",
       {{2, 2, 1, 3, 2}},
       [](const Values& x) {
         return GlobalPool(x[0], PoolMode::kMax) * GlobalPool(x[0], PoolMode::kAverage);
       }},
  };
}

std::vector<Rule> SequenceRules() {
  const std::vector<Shape> qkv = {{4, 2, 6, 2}};
  return {
      {"LayerNorm",
       {{2, 2, 5}, {5}, {5}},
       [](const Values& x) { return LayerNorm(x[0], x[1], x[2], 1e-3F); }},
      {"LayerNormWithoutShift",
       {{3, 4}, {4}},
       [](const Values& x) { return LayerNorm(x[0], x[1], {}, 1e-3F); }},
      {"Attention", qkv, [](const Values& x) { return AttendOverTime(x[0]); }},
      {"AttentionOfGroupedHeadsToACache",
       {{2, 2, 4, 3}, {2, 5, 2, 3}, {2, 5, 2, 3}},
       [](const Values& x) {
         return Attention(x[0], x[1], x[2],
                          {.causal = true, .window = 3, .offset = Fill(x[0].graph(), {1}, 2)});
       }},
      {"AttentionOfOneTensorToItself",
       {{2, 3, 2, 2}},
       [](const Values& x) { return Attention(x[0], x[0], x[0]); }},
      {"AttentionMaskedWithDropout", qkv,
       [](const Values& x) {
         Graph& graph = x[0].graph();
         const Value counter =
             graph.AddNode({node::Constant{{1, 2, 3}}, {}, {}, {}}, {{3}, DType::kInt32});
         return AttendOverTime(Reshape(x[0], {4, 2, 3, 4}),
                               {.scale = 1.5F,
                                .causal = true,
                                .lengths = Constant(graph, {2}, {3, 2}),
                                .dropout = 0.4F,
                                .noise = Noise{counter, 7}});
       }},
      {"SmoothedCrossEntropy",
       {{4, 3}},
       [](const Values& x) { return SoftmaxCrossEntropy(x[0], Indices(x[0].graph()), 0.3F).loss; }},
      {"Stack",
       {{2, 3}, {2, 3}},
       [](const Values& x) {
         return Stack({x[0], x[1], x[0]}, -2);
       }},
      {"GatherInside",
       {{2, 4, 3}},
       [](const Values& x) {
         return Gather(x[0], Reshape(Indices(x[0].graph()), {2, 2}) + 1, 1);
       }},
      {"TwoBatchAxes", {{2, 2, 3, 2}, {2, 2, 3, 4}}, Product<true, false>},
  };
}

class GradientRuleTest : public testing::TestWithParam<Rule> {};

// The objective weighs each element of the result differently.
TEST_P(GradientRuleTest, MatchesFiniteDifferences) {
  const auto count = static_cast<int>(GetParam().shapes.size());
  Graph graph;
  Values inputs;
  std::vector<ValueId> variables;
  Floats2d numbers;
  for (const Shape& shape : GetParam().shapes) {
    inputs.push_back(graph.AddInput({shape}, {static_cast<int>(numbers.size()), 0}));
    variables.push_back(inputs.back().id());
    numbers.push_back(UniformFloats(ElementCount(shape), numbers.size()));
  }
  const Value result = GetParam().function(inputs);
  const Value terms =
      result * Constant(graph, result.shape(), UniformFloats(result.type().elements(), 9, 0.5, 2));
  graph.AddOutput(terms, {count, 0});
  const Graph forward = graph;
  const auto gradients = Differentiate(graph, {{terms.id(), 0.5}}, variables);
  for (int i = 0; i < count; ++i) graph.AddOutput(gradients[i].value(), {count + 1 + i, 0});

  const Floats2d found = RunGraph(graph, numbers);
  double magnitude = 0;
  for (const float term : found[count]) magnitude += 0.5 * std::abs(term);
  for (int i = 0; i < count; ++i) {
    const auto objective = [&](const std::vector<float>& moved) {
      Floats2d blocks = numbers;
      blocks[i] = moved;
      blocks = RunGraph(forward, blocks);
      return 0.5 * std::accumulate(blocks[count].begin(), blocks[count].end(), 0.0);
    };
    EXPECT_TRUE(IsGradient(found[count + 1 + i], {objective, magnitude}, numbers[i])) << i;
  }
}

std::string NameOf(const testing::TestParamInfo<Rule>& info) { return info.param.name; }

INSTANTIATE_TEST_SUITE_P(Elementwise, GradientRuleTest, testing::ValuesIn(ElementwiseRules()),
                         NameOf);
INSTANTIATE_TEST_SUITE_P(Structural, GradientRuleTest, testing::ValuesIn(StructuralRules()),
                         NameOf);

INSTANTIATE_TEST_SUITE_P(Images, GradientRuleTest, testing::ValuesIn(ImageRules()), NameOf);
INSTANTIATE_TEST_SUITE_P(Sequences, GradientRuleTest, testing::ValuesIn(SequenceRules()), NameOf);

TEST(DifferentiateTest, ScalesAndStopsGradients) {
  Graph graph;
  const Value a = graph.AddInput({{2}}, {0, 0});
  const Value b = graph.AddInput({{2}}, {1, 0});
  const Value y = ScaleGradient(a, 0.25) * StopGradient(b);
  const auto gradients = Differentiate(graph, {{y.id()}}, {a.id(), b.id()});
  EXPECT_FALSE(gradients[1].has_value());
  graph.AddOutput(y, {2, 0});
  graph.AddOutput(gradients[0].value(), {3, 0});
  const Floats2d found = RunGraph(graph, {{1, 2}, {4, 12}});
  EXPECT_THAT(found[2], ElementsAre(4, 24));
  EXPECT_THAT(found[3], ElementsAre(1, 3));
}

TEST(BroadcastTest, AlignsTheLastAxes) {
  Graph graph;
  graph.AddOutput(graph.AddInput({{2, 1}}, {0, 0}) + graph.AddInput({{3}}, {1, 0}), {2, 0});
  EXPECT_THAT(RunGraph(graph, {{10, 20}, {1, 2, 3}})[2], ElementsAre(11, 12, 13, 21, 22, 23));
}

TEST(ShapeRuleTest, ErrorsNameTheShapes) {
  Graph graph;
  const Value a = Fill(graph, {2, 3}, 0);
  const Value b = Fill(graph, {4, 2}, 0);
  EXPECT_BAD_INPUT(a + b, "2x3", "4x2", "broadcast");
  EXPECT_BAD_INPUT(Broadcast(a, {2, 1}), "2x3", "2x1");
  EXPECT_BAD_INPUT(MatMul(a, b), "MatMul", "2x3", "4x2");
  EXPECT_BAD_INPUT(Concat({a, b}, 0), "2x3", "4x2");
  EXPECT_BAD_INPUT(Reshape(a, {4, -1}), "2x3");
  EXPECT_BAD_INPUT(Slice(a, 1, 2, 2), "Slice");
  EXPECT_BAD_INPUT(Sum(a, 2), "2x3", "axis 2");
  EXPECT_BAD_INPUT(Transpose(a, {0, 0}), "Transpose");
}

}  // namespace
}  // namespace lionet
