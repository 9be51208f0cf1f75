// What a replayed graph costs: which ops are left of it. And that strides never change a value.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <sstream>

#include "graph/graph_runner.h"
#include "graph/passes.h"
#include "net/onnx/replay.h"

namespace lionet::onnx {
namespace {

using testing::ElementsAre;

// A node on each line: "OUTPUT Op INPUT... name=1,2". An input such as "#1,2" is a constant list of
// integers, and one such as "0.5" a float.
GraphProto GraphOf(const std::string& text, NamedArrays& given) {
  const auto numbers = [](std::string list) {
    std::ranges::replace(list, ',', ' ');
    std::istringstream words(list);
    return Numbers(std::istream_iterator<double>(words), {});
  };
  GraphProto graph;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string word;
    if (!(words >> word)) continue;
    NodeProto& node = *graph.add_node();
    node.add_output(word);
    words >> *node.mutable_op_type();
    while (words >> word) {
      if (const size_t sign = word.find('='); sign != std::string::npos) {
        AttributeProto& attribute = *node.add_attribute();
        attribute.set_name(word.substr(0, sign));
        for (const double x : numbers(word.substr(sign + 1))) attribute.add_ints(x);
        attribute.set_i(attribute.ints(0));
        continue;
      }
      node.add_input(word);
      if (word[0] == '#') {
        const Numbers list = numbers(word.substr(1));
        given.emplace(word, Array(Type::kInt64, {std::ssize(list)}, list));
      } else if (word[0] <= '9') {
        given.emplace(word, Array(Type::kFloat, {}, numbers(word)));
      }
    }
  }
  return graph;
}

// The ops that are left, unfused, of a graph whose last node gives "y". An input whose name starts
// with "mask" has integers, and one that starts with "filters" lies channels-last.
Names OpsOf(const std::string& text, const std::map<std::string, Shape>& inputs,
            bool with_maps = false) {
  Graph graph;
  NamedArrays given;
  for (const auto& [name, shape] : inputs) {
    Array x(Type::kFloat, shape, graph.AddInput({shape}, {}));
    if (name.starts_with("filters")) x = MoveAxis(x, -1, 1);
    if (name.starts_with("mask")) x.curve = Curve{.root = x.memory.value(), .is_flag = true};
    given.emplace(name, x);
  }
  const GraphProto proto = GraphOf(text, given);
  Context context{.graph = graph, .opset = 17};
  graph.AddOutput(Dense(graph, Replay(context, proto, given, {"y"})[0], {-1}), {});
  Names ops;
  for (const Node& node : Prune(graph).nodes) {
    if (node.As<Op>() == nullptr || (node.AsMap() != nullptr && !with_maps)) continue;
    ops.emplace_back(OpName(*node.As<Op>()));
  }
  return ops;
}

TEST(OnnxReplay, ImagesAreTransposedOnlyAsTheyComeIn) {
  EXPECT_THAT(
      OpsOf(R"(a Conv x filters pads=1,1,1,1
                       b Transpose a perm=0,2,3,1
                       c LayerNormalization b scale scale
                       d MatMul c w
                       e Transpose d perm=0,3,1,2
                       f Add a e
                       g Concat f a axis=1
                       h MaxPool g kernel_shape=2,2
                       i GlobalAveragePool h
                       y Flatten i)",
            {{"x", {2, 3, 6, 6}}, {"filters", {4, 3, 3, 3}}, {"scale", {4}}, {"w", {4, 4}}}),
      ElementsAre("Transpose", "Conv", "LayerNorm", "MatMul", "Concat", "Pool", "Sum"));
}

// As nn.MultiheadAttention is exported: time first, with the heads among the sequences.
TEST(OnnxReplay, AttentionReadsAPackedProductWhereItLies) {
  EXPECT_THAT(OpsOf(R"(a Transpose x perm=1,0,2
                       b MatMul a w
                       q Slice b #0 #8 #2
                       k Slice b #8 #16 #2
                       v Slice b #16 #24 #2
                       q1 Reshape q #5,6,4
                       k1 Reshape k #5,6,4
                       v1 Reshape v #5,6,4
                       q2 Transpose q1 perm=1,0,2
                       k2 Transpose k1 perm=1,2,0
                       v2 Transpose v1 perm=1,0,2
                       q3 Mul q2 0.5
                       s MatMul q3 k2
                       p Softmax s
                       o MatMul p v2
                       o1 Transpose o perm=1,0,2
                       o2 Reshape o1 #15,8
                       o3 Gemm o2 u
                       o4 Reshape o3 #5,3,8
                       y Transpose o4 perm=1,0,2)",
                    {{"x", {3, 5, 8}}, {"w", {8, 24}}, {"u", {8, 8}}}, true),
              ElementsAre("MatMul", "Attention", "MatMul"));
}

TEST(OnnxReplay, AttentionTakesAMaskButNoOtherBias) {
  const auto ops = [](const char* name) {
    return OpsOf(fmt::format(R"(m Unsqueeze {} #1,2
                                m1 Sub 1 m
                                bias Mul m1 -10000
                                s MatMul q k
                                s1 Div s 2
                                s2 Add s1 bias
                                p Softmax s2
                                y MatMul p v)",
                             name),
                 {{"q", {3, 1, 5, 4}}, {"k", {3, 1, 4, 5}}, {"v", {3, 1, 5, 4}}, {name, {3, 5}}});
  };
  EXPECT_THAT(ops("mask"), testing::Contains("Attention"));
  // The 5 keys, their values and the bias are padded to 8.
  EXPECT_THAT(ops("floats"), testing::IsSupersetOf({"Concat", "MatMul", "Softmax", "MatMul"}));
  EXPECT_THAT(ops("floats"), testing::Not(testing::Contains("Attention")));
}

TEST(OnnxReplay, SpeltOutNormsAreOneOp) {
  const std::map<std::string, Shape> inputs = {{"x", {2, 3, 4}}, {"w", {4}}, {"b", {4}}};
  EXPECT_THAT(OpsOf(R"(m ReduceMean x axes=-1
                       d Sub x m
                       p Pow d 2
                       v ReduceMean p axes=-1
                       e Add v 0.001
                       r Sqrt e
                       z Div d r
                       s Mul z w
                       y Add s b)",
                    inputs, true),
              ElementsAre("LayerNorm"));
  EXPECT_THAT(OpsOf(R"(p Mul x x
                       v ReduceMean p axes=2
                       e Add v 0.001
                       r Sqrt e
                       i Reciprocal r
                       z Mul x i
                       c Cast z to=1
                       y Mul w c)",
                    inputs, true),
              ElementsAre("LayerNorm"));
}

TEST(OnnxReplay, SpeltOutActivationsAreOneMap) {
  const auto maps = [](const std::string& text) {
    return OpsOf(text, {{"x", {2, 3}}}, true).size();
  };
  const std::string gate = "a Div x 1.4142135\n b Erf a\n c Add b 1\n";
  EXPECT_EQ(maps(gate + "d Mul x c\n y Mul d 0.5"), 1);
  EXPECT_EQ(maps(gate + "d Mul 0.5 x\n y Mul c d"), 1);
  EXPECT_EQ(maps(gate + "d Mul x c\n y Mul d 0.5001"), 5);
  EXPECT_EQ(maps("a Pow x 3\n b Mul a 0.044715\n c Add x b\n d Mul c 0.7978846\n e Tanh d\n"
                 "f Add e 1\n g Mul x 0.5\n y Mul g f"),
            1);
  EXPECT_EQ(maps("a Sigmoid x\n y Mul a x"), 1);
}

// One of the functions of array.h, chosen by the draws. Every step keeps the numbers whole and
// small.
Array RandomStep(const Array& x, std::mt19937 random) {
  const auto below = [&](int64_t limit) { return static_cast<int>(random() % limit); };
  const int axis = below(x.rank());
  Axes order = AxesFrom(0, x.rank());
  std::ranges::shuffle(order, random);
  Shape shape = Transpose(x, order).shape();
  switch (below(x.elements() > 500 ? 6 : 9)) {
    case 0:
      return Transpose(x, order);
    case 1:
      if (x.rank() > 2) shape = {-1, shape[0]};
      if (shape.back() % 2 == 0) shape.insert(shape.begin(), std::exchange(shape.back(), 2) / 2);
      return Reshape(x, shape);
    case 2:
      return Max(x, Reshape(Transpose(x, order), x.shape()));
    case 3:
      return x - Reduce(Operator::kMax, x, Axes(order.begin(), order.begin() + axis + 1));
    case 4:
      return Slice(x, axis, x.size(axis) / 3, x.size(axis) - x.size(axis) / 3);
    case 5:
      return Min(x, Slice(x, axis, 0, 1) + Iota(x.size(-1)));
    case 6:
      return Concat({Sum(Min(Abs(x), 3), {axis}), x}, axis);
    case 7:
      return Take(x, axis, {Type::kInt64, {3}, Numbers{-1, 0, 1.0 * below(x.size(axis))}});
    default:
      shape = x.shape();
      shape.insert(shape.begin() + axis, 1);
      return Broadcast(Reshape(x, shape), WithSize(shape, axis, 2));
  }
}

// The reference folds constants, and forgets their strides after every step.
TEST(OnnxArray, GroupsAndStridesKeepEveryValue) {
  for (int seed = 0; seed < 300; ++seed) {
    const Shape shape = {4, 3, 6};
    std::vector<float> numbers = UniformFloats(2 * Product(shape), seed, 0, 100);
    for (float& number : numbers) number = std::floor(number);
    Graph graph;
    Array computed(Type::kFloat, shape, graph.AddInput({{std::ssize(numbers)}}, {0, 0}), 2);
    Arrays groups =
        Split({Type::kFloat, {8, 3, 6}, Numbers(numbers.begin(), numbers.end())}, 0, {4, 4});
    for (int step = 0; step < 10; ++step) {
      const std::mt19937 random(seed * 10 + step);
      computed = RandomStep(computed, random);
      for (Array& x : groups) x = {x.type, computed.shape(), NumbersOf(RandomStep(x, random))};
    }
    graph.AddOutput(Dense(graph, computed, {-1}), {1, 0});
    const Numbers wanted = NumbersOf(Concat(groups, 0));
    ASSERT_EQ(RunGraph(FuseMaps(graph), {numbers})[1],
              std::vector<float>(wanted.begin(), wanted.end()))
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace lionet::onnx
