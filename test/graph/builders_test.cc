// The functions of lionet/value.h that compose ops, against PyTorch's results for the same numbers.
#include <gmock/gmock.h>

#include <cmath>

#include "graph/attend_over_time.h"
#include "graph/differentiate.h"
#include "graph/graph_runner.h"
#include "support/errors.h"

namespace lionet {
namespace {

class BuilderTest : public testing::Test {
 protected:
  // Element i is 7 i mod 11 - 4.
  Value Pattern(const Shape& shape) {
    std::vector<float> numbers(ElementCount(shape));
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<float>(i * 7 % 11) - 4;
    return Constant(graph_, shape, numbers);
  }
  Value List(const std::vector<float>& numbers) {
    return Constant(graph_, {std::ssize(numbers)}, numbers);
  }
  Value ZeroLabels(int64_t count) { return Cast(Fill(graph_, {count}, 0), DType::kInt32); }

  // The figures have six digits.
  void Expect(Value value, const Shape& shape, const std::vector<float>& expected,
              float absolute = 1e-6F) {
    ASSERT_EQ(value.shape(), shape);
    Graph graph = graph_;
    graph.AddOutput(value, {0, 0});
    const std::vector<float> found = RunGraph(graph, {})[0];
    ASSERT_EQ(found.size(), expected.size());
    for (size_t i = 0; i < found.size(); ++i) {
      EXPECT_NEAR(found[i], expected[i], absolute + 1e-5 * std::abs(expected[i])) << i;
    }
  }

  Graph& graph() { return graph_; }

 private:
  Graph graph_;
};

Window Line(int64_t size, int64_t stride, int64_t pad) {
  return {{size}, {stride}, {pad}, {pad}, {1}};
}

TEST_F(BuilderTest, Activations) {
  const Value x = List({-30, -2, -0.5, 0, 1e-4, 1, 30});
  Expect(Gelu(x), {7}, {0, -0.0455003, -0.154269, 0, 5.0004e-5, 0.841345, 30});
  Expect(GeluTanh(x), {7}, {0, -0.0454023, -0.154286, 0, 5.0004e-5, 0.841192, 30});
  Expect(Silu(x), {7}, {-2.80729e-12, -0.238406, -0.18877, 0, 5.00025e-5, 0.731059, 30}, 0);
  Expect(LeakyRelu(x, 0.1F), {7}, {-3, -0.2, -0.05, 0, 1e-4, 1, 30}, 0);
}

TEST_F(BuilderTest, TheGradientsOfActivationsStayFiniteFarOut) {
  const Value x = List({-1e6, -200, 200, 1e6});
  for (const Value y : {Gelu(x), GeluTanh(x), Silu(x)}) {
    Expect(Differentiate(graph(), {{y.id()}}, {x.id()})[0].value(), {4}, {0, 0, 1, 1});
  }
}

TEST_F(BuilderTest, SigmoidCrossEntropyIsRightAtZeroAndFarOut) {
  const Value scores = List({0, 0, 1e4, -1e4, 20});
  const Value loss = SigmoidCrossEntropy(scores, List({0, 1, 0, 0.5, 1}));
  Expect(loss, {5}, {0.693147, 0.693147, 1e4, 5e3, 2.06115e-9}, 0);
  Expect(Differentiate(graph(), {{loss.id()}}, {scores.id()})[0].value(), {5},
         {0.5, -0.5, 1, -0.5, -2.06115e-9}, 0);
}

TEST_F(BuilderTest, Resizing) {
  using enum ResizeMode;
  const Value x = Pattern({1, 5, 1});
  Expect(Resize(x, {3}, kNearest), {1, 3, 1}, {-4, 3, 6});
  Expect(Resize(x, {8}, kNearest), {1, 8, 1}, {-4, -4, 3, 3, -1, 6, 6, 2});
  Expect(Resize(x, {3}, kLinear), {1, 3, 1}, {-1.66667, -1, 3.33333});
  Expect(Resize(x, {8}, kLinear), {1, 8, 1}, {-4, -0.9375, 2.75, 0.25, 1.1875, 5.5625, 3.75, 2});
  Expect(Resize(x, {8}, kLinearCorners), {1, 8, 1}, {-4, 0, 2.42857, 0.142857, 1, 5, 4.28571, 2});
  Expect(Resize(x, {1}, kLinearCorners), {1, 1, 1}, {-4});
  Expect(Resize(x, {3}, kArea), {1, 3, 1}, {-0.5, 2.66667, 4});
  Expect(Resize(x, {8}, kArea), {1, 8, 1}, {-4, -0.5, 3, 1, 2.5, 6, 4, 2});
  Expect(Resize(Pattern({1, 2, 3, 1}), {3, 2}, kLinear), {1, 3, 2, 1},
         {-2.25, 0, 1.375, -0.5, 5, -1});
}

TEST_F(BuilderTest, PoolingThatRoundsUp) {
  using enum PoolMode;
  const Window window = {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}};
  Expect(PoolRoundingUp(Pattern({1, 4, 6, 1}), window, kAverageWithPadding), {1, 3, 4, 1},
         {0.555556, 1.11111, 0.666667, -1, 0.666667, 1.11111, 0.444444, 0.666667, -0.333333,
          0.166667, -0.166667, 0.75});
  Expect(PoolRoundingUp(Pattern({1, 4, 6, 1}), window, kAverage), {1, 3, 4, 1},
         {1.25, 1.66667, 1, -3, 1, 1.11111, 0.444444, 1.33333, -1, 0.333333, -0.333333, 3});
  Expect(PoolRoundingUp(Pattern({1, 5, 1}), Line(2, 2, 0), kMax), {1, 3, 1}, {3, 6, 2});
  // A fourth window would start in the padding.
  Expect(PoolRoundingUp(Pattern({1, 5, 1}), Line(2, 2, 1), kMax), {1, 3, 1}, {-4, 3, 6});
  Expect(PoolRoundingUp(Pattern({1, 2, 1}), Line(3, 2, 0), kMax), {1, 1, 1}, {3});
}

TEST_F(BuilderTest, GlobalPooling) {
  const Value x = Pattern({1, 2, 2, 2});
  Expect(GlobalPool(x, PoolMode::kMax), {1, 1, 1, 2}, {5, 6});
  Expect(GlobalPool(x, PoolMode::kAverage), {1, 1, 1, 2}, {0.5, 2});
}

TEST_F(BuilderTest, TransposedConvolutionInGroups) {
  Expect(ConvolveTransposed(Pattern({1, 3, 2}), Pattern({2, 3, 2}), Pattern({4}), Line(3, 2, 1),
                            {1}, 2),
         {1, 6, 4}, {0,   -21, -10, 18,  -8, 8,  29, 0,  -3, -3, -19, 30,
                     -14, 11,  -11, -20, -6, 15, 5,  -2, 0,  -1, -1,  14});
}

TEST_F(BuilderTest, TheLayersOfATransformer) {
  Expect(AttendOverTime(Pattern({3, 2, 6, 2}) / 4, {.causal = true, .lengths = List({3, 2})}),
         {3, 2, 2, 2},
         {-0.75,     1,         0,        -1,        1,          0,         -1,        0.75,
          -0.255064, -0.319829, 0.205821, -0.794179, -0.0441654, 0.391562,  -0.55139,  1.19861,
          -0.196085, -0.039759, 0.372861, -0.627139, 0.768423,   0.0868413, -0.674429, 1.07557});
  Expect(LayerNorm(Pattern({2, 3}), Pattern({3}), Pattern({3}), 0.1F), {2, 3},
         {0.621884, 6.81305, -0.884453, -8.87618, 3, 0.219044});
  Expect(SoftmaxCrossEntropy(Pattern({2, 3}), ZeroLabels(2), 0.2F).loss, {2}, {6.35238, 0.818479});
}

TEST_F(BuilderTest, StackingAndGathering) {
  Expect(Stack({List({1, 2, 3}), List({4, 5, 6})}, -1), {3, 2}, {1, 4, 2, 5, 3, 6});
  Expect(Stack({List({1, 2, 3}), List({4, 5, 6})}, 0), {2, 3}, {1, 2, 3, 4, 5, 6});
  Expect(Gather(Pattern({2, 3}), Reshape(List({2, 0, 2, 3}), {2, 2}), -1), {2, 2, 2},
         {-1, -4, -1, 0, -2, 6, -2, 0});
}

TEST_F(BuilderTest, CastRoundsTowardsZeroWithinTheRangeOfIntegers) {
  const Value x = List({2.9F, -2.9F, 1e30F, -INFINITY, NAN});
  EXPECT_EQ(Cast(x, DType::kFloat32).id(), x.id());
  Expect(Cast(Cast(x, DType::kInt32), DType::kFloat32), {5},
         {2, -2, 2147483520.0F, -2147483648.0F, -2147483648.0F});
  Expect(Gather(List({7, 8}), List({-0.5F, 0.5F, 1.9F, 1e30F, NAN})), {5}, {0, 7, 8, 0, 0});
}

TEST_F(BuilderTest, ErrorsNameTheCause) {
  const Value x = Pattern({2, 4, 6});
  EXPECT_BAD_INPUT(Cast(x, DType::kBfloat16), "float32 or int32");
  EXPECT_BAD_INPUT(Sum(Cast(x, DType::kInt32), 0), "Sum", "input 1 to be floats");
  EXPECT_BAD_INPUT(InTopK(Pattern({2, 3}), List({0, 1}), 1), "input 2 to be integers");
  const Value q = Pattern({2, 4, 3, 2});
  const Value kv = Pattern({2, 3, 1, 2});
  EXPECT_BAD_INPUT(Attention(x, x, x), "Attention", "4 axes", "2x4x6");
  EXPECT_BAD_INPUT(Attention(q, q, kv), "keys and values of one shape", "2x3x1x2");
  EXPECT_BAD_INPUT(Attention(kv, q, q), "a multiple of those of the keys");
  EXPECT_BAD_INPUT(Attention(q, kv, kv, {.window = -1}), "a window of 0 or more");
  EXPECT_BAD_INPUT(Attention(q, kv, kv, {.mask = Pattern({2, 4})}), "a mask of sequences x keys");
  EXPECT_BAD_INPUT(Attention(q, kv, kv, {.lengths = List({1})}), "one length a sequence");
  EXPECT_BAD_INPUT(Attention(q, q, q, {.segments = List({1})}), "segments of sequences x keys");
  EXPECT_BAD_INPUT(Attention(q, kv, kv, {.offset = List({0})}), "no more queries than keys");
  EXPECT_BAD_INPUT(Attention(q, kv, kv, {.dropout = 0.5F}), "dropout", "noise");
  EXPECT_BAD_INPUT(LayerNorm(x, Pattern({4}), {}, 0), "LayerNorm", "8x6");
  EXPECT_BAD_INPUT(Resize(x, {2, 2}, ResizeMode::kArea), "2x4x6", "2 spatial axes");
  EXPECT_BAD_INPUT(Resize(x, {0}, ResizeMode::kArea), "4 to 0");
  EXPECT_BAD_INPUT(Stack({x, Pattern({2, 4})}, 0), "2x4x6", "2x4");
  EXPECT_BAD_INPUT(ConvolveTransposed(x, Pattern({6, 3, 1}), {}, Line(3, 2, 0), {2}),
                   "output padding");
  EXPECT_BAD_INPUT(MatMul(Pattern({2, 3, 1, 1}), Pattern({3, 2, 1, 1})), "2x3x1x1", "3x2x1x1");
}

}  // namespace
}  // namespace lionet
