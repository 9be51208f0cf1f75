#include "graph/graph_runner.h"

namespace lionet {
namespace {

constexpr int64_t kSide = 6;

class GraphDice {
 public:
  GraphDice(Graph& graph, uint64_t seed) : graph_(graph), random_(seed) {
    for (int i = 0; i < kRandomGraphInputs; ++i) {
      values_.push_back(graph.AddInput({{kSide, kSide}}, {i, 0}));
    }
  }

  int Roll(int sides) { return static_cast<int>(random_.Bits(rolls_++) % sides); }

  // Mostly a recent value, which makes chains; else any, which makes forks and long lives.
  Value Pick() {
    const auto count = static_cast<int>(values_.size());
    return values_[Roll(3) == 0 ? Roll(count) : count - 1 - Roll(2)];
  }
  Value PickSquare() { return Broadcast(Pick(), {kSide, kSide}); }

  void Grow() { values_.push_back(Next()); }

 private:
  // Results stay finite, so that they can be compared with ==.
  Value Next() {
    const Value a = Pick();
    const Value b = Pick();
    switch (Roll(14)) {
      case 0:
        return a + b;
      case 1:
        return a - b * 0.3F;
      case 2:
        return Tanh(a * b);
      case 3:
        return a / (Abs(b) + 1);
      case 4:
        return Select(Greater(a, b), Sigmoid(a), Pick());
      case 5:
        return Max(Relu(a), -b);
      case 6:
        return Sqrt(Exp(Min(a, 1)));
      case 7:
        return Sum(a, Roll(2)) * 0.25F;
      case 8:
        return Transpose(a, {1, 0});
      case 9:
        return ScaleGradient(a, 2);
      case 10:
        return Reshape(Reshape(a, {-1}) * 0.7F, a.shape());
      case 11:
        return Fill(graph_, b.shape(), 0.5F) + a;
      case 12:
        return Sum(Sum(a, 0), 1) * 0.05F;
      default: {
        const Value square = PickSquare();
        return Tanh(MatMul(square, PickSquare()));
      }
    }
  }

  Graph& graph_;
  RandomStream random_;
  uint64_t rolls_ = 0;
  std::vector<Value> values_;
};

}  // namespace

Graph RandomGraph(uint64_t seed) {
  Graph graph;
  GraphDice dice(graph, seed);
  int next_block = kRandomGraphInputs;
  for (int input = 0; input < kRandomGraphInputs; ++input) {
    for (int count = dice.Roll(20); count > 0; --count) dice.Grow();
    graph.AddOutput(dice.Pick(), {next_block++, 0});
    if (dice.Roll(2) == 0) graph.AddOutput(dice.PickSquare(), {input, 0});
  }
  return graph;
}

Floats2d RandomGraphInputs(uint64_t seed) {
  Floats2d inputs;
  for (int i = 0; i < kRandomGraphInputs; ++i) {
    inputs.push_back(UniformFloats(kSide * kSide, seed * kRandomGraphInputs + i));
  }
  return inputs;
}

}  // namespace lionet
