// Einsum against its definition, and the builders and gradients of linear systems.
#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "graph/differentiate.h"
#include "graph/graph_runner.h"
#include "support/errors.h"
#include "support/finite_differences.h"

namespace lionet {
namespace {

using Function = std::function<Value(const std::vector<Value>&)>;

struct Result {
  Shape shape;
  std::vector<float> values;
  std::vector<float> weights;  // Of the values, in the sum that is differentiated.
  Floats2d gradients;
};

Result Evaluate(const Function& function, const std::vector<Shape>& shapes, const Floats2d& data) {
  Graph graph;
  std::vector<Value> inputs;
  std::vector<ValueId> variables;
  int block = 0;
  for (const Shape& shape : shapes) {
    inputs.push_back(graph.AddInput({shape}, {block++, 0}));
    variables.push_back(inputs.back().id());
  }
  const Value y = function(inputs);
  const std::vector<float> weights = UniformFloats(y.type().elements(), 99);
  const Value sum = Reshape(y, {-1}) * Constant(graph, {std::ssize(weights)}, weights);
  graph.AddOutput(y, {block++, 0});
  for (const auto& gradient : Differentiate(graph, {{sum.id()}}, variables)) {
    graph.AddOutput(gradient.value(), {block++, 0});
  }
  const Floats2d blocks = RunGraph(graph, data);
  return {y.shape(),
          blocks[shapes.size()],
          weights,
          {blocks.begin() + std::ssize(shapes) + 1, blocks.end()}};
}

Floats2d RandomData(const std::vector<Shape>& shapes) {
  Floats2d data;
  for (const Shape& shape : shapes) data.push_back(UniformFloats(ElementCount(shape), data.size()));
  return data;
}

void ExpectGradients(const Function& function, const std::vector<Shape>& shapes,
                     const Floats2d& data) {
  const Result result = Evaluate(function, shapes, data);
  for (size_t i = 0; i < data.size(); ++i) {
    const auto weighted_sum = [&](const std::vector<float>& x) {
      Floats2d changed = data;
      changed[i] = x;
      const std::vector<float> y = Evaluate(function, shapes, changed).values;
      return std::inner_product(y.begin(), y.end(), result.weights.begin(), 0.0);
    };
    const auto magnitude = static_cast<double>(result.values.size());
    EXPECT_TRUE(IsGradient(result.gradients[i], {weighted_sum, magnitude}, data[i])) << i;
  }
}

Function EinsumOf(const std::string& equation) {
  return [=](const std::vector<Value>& operands) { return Einsum(equation, operands); };
}

// Loops over every letter's every index.
std::vector<float> ByDefinition(const std::vector<std::string>& parts, const std::string& result,
                                const std::vector<Shape>& shapes, const Floats2d& data) {
  std::map<char, int64_t> sizes;
  for (size_t i = 0; i < parts.size(); ++i) {
    for (size_t axis = 0; axis < parts[i].size(); ++axis) {
      sizes[parts[i][axis]] = std::max(sizes[parts[i][axis]], shapes[i][axis]);
    }
  }
  Shape shape;
  for (const char letter : result) shape.push_back(sizes[letter]);
  int64_t terms = 1;
  for (const auto& entry : sizes) terms *= entry.second;
  std::vector<float> y(ElementCount(shape));
  for (int64_t term = 0; term < terms; ++term) {
    std::map<char, int64_t> at;
    int64_t rest = term;
    for (const auto& [letter, size] : sizes) at[letter] = std::exchange(rest, rest / size) % size;
    const auto index = [&](const std::string& letters, const Shape& of) {
      int64_t place = 0;
      for (size_t i = 0; i < of.size(); ++i) place = place * of[i] + at[letters[i]] % of[i];
      return place;
    };
    float product = 1;
    for (size_t i = 0; i < parts.size(); ++i) product *= data[i][index(parts[i], shapes[i])];
    y[index(result, shape)] += product;
  }
  return y;
}

TEST(EinsumTest, RandomEquationsGiveWhatTheyDefine) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    int64_t draws = 0;
    const auto below = [&](int count) {
      return static_cast<int>(RandomStream(seed).Uniform(draws++) * static_cast<float>(count));
    };
    const std::map<char, int64_t> sizes = {{'a', 2}, {'b', 3}, {'c', 4}, {'d', 3}, {'e', 1}};
    std::vector<std::string> parts(1 + below(4));
    std::vector<Shape> shapes;
    std::string equation;
    std::string result;
    for (std::string& part : parts) {
      Shape& shape = shapes.emplace_back();
      const char broadcast = static_cast<char>('a' + below(12));
      for (int axes = 1 + below(4); axes > 0; --axes) {
        const char letter = static_cast<char>('a' + below(5));
        part += letter;
        shape.push_back(letter == broadcast ? 1 : sizes.at(letter));
        if (result.find(letter) == std::string::npos && below(3) == 0) {
          result.insert(below(static_cast<int>(result.size()) + 1), 1, letter);
        }
      }
      equation += (equation.empty() ? "" : ",") + part;
    }
    equation += "->" + result;
    const Floats2d data = RandomData(shapes);
    EXPECT_THAT(
        Evaluate(EinsumOf(equation), shapes, data).values,
        testing::Pointwise(testing::FloatNear(1e-4), ByDefinition(parts, result, shapes, data)))
        << equation << " at seed " << seed;
  }
}

TEST(EinsumTest, ShortFormsStandForLongOnes) {
  const auto expect_alike = [](const char* brief, const char* full,
                               const std::vector<Shape>& shapes) {
    const Result ours = Evaluate(EinsumOf(brief), shapes, RandomData(shapes));
    const Result theirs = Evaluate(EinsumOf(full), shapes, RandomData(shapes));
    EXPECT_EQ(ours.shape, theirs.shape) << brief;
    EXPECT_EQ(ours.values, theirs.values) << brief;
  };
  expect_alike("kj, ji", "kj,ji->ik", {{2, 3}, {3, 4}});
  expect_alike("aB", "aB->Ba", {{2, 3}});
  expect_alike("ii", "ii->", {{3, 3}});
  expect_alike("...ij,...jk", "abij,bjk->abik", {{2, 3, 2, 4}, {3, 4, 5}});
  expect_alike("i...j->j...", "iabj->jab", {{2, 3, 4, 5}});
  expect_alike("i...->i", "iab->i", {{2, 3, 4}});
}

TEST(EinsumTest, AChainIsMultipliedInItsCheapOrder) {
  Graph graph;
  const Value matrix = Fill(graph, {50, 50}, 1);
  Einsum("ij,jk,k->i", {matrix, matrix, Fill(graph, {50}, 1)});
  int64_t flops = 0;
  for (const Node& node : graph.nodes) {
    if (const Op* op = node.As<Op>()) flops += Flops(*op, graph.Types(node.inputs));
    EXPECT_EQ(node.AsOp<op::Transpose>(), nullptr);
  }
  EXPECT_EQ(flops, 2 * 2 * 50 * 50);
}

TEST(EinsumTest, Gradients) {
  const std::pair<const char*, std::vector<Shape>> cases[] = {
      {"bij,bkj->bki", {{2, 2, 3}, {2, 4, 3}}},
      {"iji,j->i", {{3, 2, 3}, {2}}},
      {"ab,bc,cd->", {{2, 3}, {3, 2}, {1, 3}}}};
  for (const auto& [equation, shapes] : cases) {
    SCOPED_TRACE(equation);
    ExpectGradients(EinsumOf(equation), shapes, RandomData(shapes));
  }
}

TEST(EinsumTest, AnErrorNamesTheEquationTheShapesAndTheFault) {
  Graph graph;
  const Value x = Fill(graph, {2, 3}, 1);
  EXPECT_BAD_INPUT(Einsum("ij,jk->ik", {x, x}), "ij,jk->ik", "2x3, 2x3",
                   "'j' has the sizes 3 and 2");
  EXPECT_BAD_INPUT(Einsum("ii", {x}), "'i' has the sizes 2 and 3");
  EXPECT_BAD_INPUT(Einsum("ij,jk", {x}), "2 operands");
  EXPECT_BAD_INPUT(Einsum("", {}), "1 operand");
  EXPECT_BAD_INPUT(Einsum("ijk", {x}), "each axis of operand 1");
  EXPECT_BAD_INPUT(Einsum("ij->k", {x}), "'k'");
  EXPECT_BAD_INPUT(Einsum("ij->ii", {x}), "'i' is there twice");
  for (const char* equation : {"i1", "i..j", "......", "ij->i->j", "ij-"}) {
    EXPECT_BAD_INPUT(Einsum(equation, {x}), "only letters");
  }
}

// Random systems whose matrices have a heavy diagonal.
Floats2d Systems(const Shape& a, const Shape& b) {
  Floats2d data = RandomData({a, b});
  const size_t n = a.back();
  for (size_t i = 0; i < data[0].size(); ++i) data[0][i] += i / n % n == i % n ? 3 : 0;
  return data;
}

Value SolveGeneral(const std::vector<Value>& x) { return Solve(x[0], x[1]); }

TEST(SolveTest, LeadingAxesBroadcast) {
  const auto residual = [](const std::vector<Value>& x) {
    return Einsum("...ij,...jk", {x[0], Solve(x[0], x[1])}) - x[1];
  };
  const std::vector<Shape> cases[] = {{{3, 3}, {3, 2}},
                                      {{3, 3}, {4, 3, 2}},
                                      {{4, 3, 3}, {3, 1}},
                                      {{2, 1, 3, 3}, {5, 3, 2}},
                                      {{1, 5, 3, 3}, {2, 5, 3, 2}}};
  for (const std::vector<Shape>& shapes : cases) {
    EXPECT_THAT(Evaluate(residual, shapes, Systems(shapes[0], shapes[1])).values,
                testing::Each(testing::FloatNear(0, 1e-5)));
  }
  Graph graph;
  EXPECT_BAD_INPUT(Solve(Fill(graph, {2, 3}, 1), Fill(graph, {2, 1}, 1)), "2x3 for 2x1", "NxN");
  EXPECT_BAD_INPUT(Solve(Fill(graph, {2, 3, 3}, 1), Fill(graph, {4, 3, 1}, 1)), "broadcast");
}

TEST(SolveTest, Gradients) {
  const std::vector<Shape> shapes = {{2, 1, 3, 3}, {2, 3, 2}};
  ExpectGradients(SolveGeneral, shapes, Systems(shapes[0], shapes[1]));
  for (const Triangle triangle : {Triangle{}, {true, false}, {false, true}, {true, true}}) {
    ExpectGradients([=](const auto& x) { return SolveTriangular(x[0], x[1], triangle); }, shapes,
                    Systems(shapes[0], shapes[1]));
  }
}

// Rounding seldom leaves such a matrix a pivot of exactly 0.
TEST(SolveTest, ARowThatIsAMultipleOfAnotherIsSingular) {
  constexpr int64_t kSystems = 200;
  const std::vector<Shape> shapes = {{kSystems, 4, 4}, {kSystems, 4, 1}};
  Floats2d data = RandomData(shapes);
  const auto singular = [&] {
    const std::vector<float> x = Evaluate(SolveGeneral, shapes, data).values;
    return std::ranges::count_if(x, [](float number) { return std::isnan(number); }) / 4;
  };
  EXPECT_EQ(singular(), 0);
  for (size_t i = 0; i < data[0].size(); ++i) {
    if (i % 16 >= 12) data[0][i] = 0.3F * data[0][i - 12];
  }
  EXPECT_GE(singular(), kSystems * 95 / 100);
}

}  // namespace
}  // namespace lionet
