#include "graph/passes/map_merger.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace lionet {
namespace {

// Within what a GPU kernel can take as arguments and hold in registers.
constexpr size_t kMaxTensors = 16;
constexpr size_t kMaxInstructions = 128;
constexpr size_t kMaxSums = 4;

template <typename T>
int Intern(std::vector<T>& list, const T& item) {
  const auto position = std::ranges::find(list, item) - list.begin();
  if (position == std::ssize(list)) list.push_back(item);
  return static_cast<int>(position);
}

// Which of the instructions up to `result` it depends on.
std::vector<bool> Needed(const std::vector<Instruction>& code, int result) {
  std::vector<bool> needed(result + 1);
  needed[result] = true;
  for (int at = result; at >= 0; --at) {
    for (int i = 0; needed[at] && i < Arity(code[at].op); ++i) needed[code[at].operands[i]] = true;
  }
  return needed;
}

int CostOf(Operator op) {
  if (op == Operator::kUniform) return 64;
  if (op == Operator::kDivide || op == Operator::kSqrt) return 3;
  if (op >= Operator::kExp && op <= Operator::kSigmoid) return 13;
  return Arity(op) > 0 ? 1 : 0;
}

}  // namespace

int MapMerger::Compute(const Node& node, size_t output, const Known& known) {
  const Expression& source = node.AsMap()->expression;
  const std::vector<bool> needed = Needed(source.code, source.results[output]);
  std::vector<int> moved(needed.size());
  for (size_t at = 0; at < needed.size(); ++at) {
    if (!needed[at]) continue;
    Instruction instruction = source.code[at];
    if (instruction.op == Operator::kLoad) {
      const auto found = known.find(node.inputs[instruction.index]);
      moved[at] = found != known.end() ? found->second : Load(node.inputs[instruction.index]);
      continue;
    }
    if (instruction.op == Operator::kUniform) {
      Draw draw = source.draws[instruction.index];
      draw.counter = Intern(inputs_, node.inputs[draw.counter]);
      instruction.index = Intern(expression_.draws, draw);
    } else if (instruction.op == Operator::kConstant) {
      instruction.index = std::signbit(instruction.constant) ? 1 : 0;  // Keeps -0 apart from 0.
    }
    for (int i = 0; i < Arity(instruction.op); ++i) {
      instruction.operands[i] = moved[instruction.operands[i]];
    }
    moved[at] = Intern(expression_.code, instruction);
  }
  return moved.back();
}

int MapMerger::Load(ValueId value) {
  return Intern(expression_.code, {.op = Operator::kLoad, .index = Intern(inputs_, value)});
}

void MapMerger::Sum(ValueId value, int instruction, int64_t columns) {
  outputs_.push_back(value);
  expression_.results.push_back(instruction);
  columns_.push_back(columns);
}

void MapMerger::Take(const Node& node, size_t output, const Known& known) {
  const int instruction = Compute(node, output, known);
  const op::Map& map = *node.AsMap();
  if (output >= map.stored()) return Sum(node.outputs[output], instruction, map.columns);
  const auto place = static_cast<int>(outputs_.size() - columns_.size());  // Before the sums.
  outputs_.insert(outputs_.begin() + place, node.outputs[output]);
  expression_.results.insert(expression_.results.begin() + place, instruction);
  if (map.integers.contains(static_cast<int>(output))) integers_.insert(place);
}

void MapMerger::TakeAll(const Node& node, const Known& known) {
  for (size_t output = 0; output < node.outputs.size(); ++output) Take(node, output, known);
}

void MapMerger::TakeExcept(const Node& node, const std::function<bool(ValueId)>& dropped) {
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    if (!dropped(node.outputs[output])) Take(node, output);
  }
}

std::optional<Node> MapMerger::Finish(const Node& like) const {
  if (inputs_.size() + outputs_.size() > kMaxTensors ||
      expression_.code.size() > kMaxInstructions || columns_.size() > kMaxSums ||
      std::ranges::adjacent_find(columns_, std::not_equal_to()) != columns_.end()) {
    return std::nullopt;
  }
  return Node{op::Map{like.AsMap()->shape,
                      expression_,
                      static_cast<int>(columns_.size()),
                      columns_.empty() ? 1 : columns_[0],
                      {},
                      integers_},
              inputs_, outputs_, like.scope};
}

int AddedCost(const Node& reader, const Node& maker, size_t output) {
  MapMerger both;
  both.TakeAll(reader);
  const size_t own = both.code().size();
  both.Compute(maker, output);
  int cost = 0;
  for (const Instruction& step : std::span(both.code()).subspan(own)) cost += CostOf(step.op);
  return cost;
}

}  // namespace lionet
