#include "backend/cpu/map_orders.h"

#include <utility>

namespace lionet::cpu {
namespace {

constexpr int kNothing = -1;

// Writes one list, and remembers what the accumulator holds.
class Writer {
 public:
  // `is_read` gathers, over all the lists, the values that are read from their places.
  explicit Writer(std::vector<bool>& is_read) : is_read_(is_read) {}

  // Also stores the value, in case it turns out to be read.
  void Compute(int value, const Instruction& instruction) {
    const Operator op = instruction.op;
    const int arity = Arity(op);
    int first = instruction.operands[0];
    int second = instruction.operands[1];
    if (IsCostly(op)) {
      orders_.push_back({Form::kApart, op, Read(first), value});
      held_ = kNothing;
      return;
    }
    Form form = Form::kFirst;
    if (arity > 1 && held_ == second) {
      std::swap(first, second);
      if (op != Operator::kAdd && op != Operator::kMultiply && op != Operator::kEqual) {
        form = Form::kSecond;
      }
    }
    Hold(first);
    orders_.push_back(
        {form, op, arity > 1 ? Read(second) : 0, arity > 2 ? Read(instruction.operands[2]) : 0});
    held_ = value;
    Put(value, Form::kWrite, value);
  }

  void Widen(int value, int source) {
    orders_.push_back({.form = Form::kWiden, .a = source});
    held_ = value;
    Put(value, Form::kWrite, value);
  }

  void Put(int value, Form form, int place) {
    Hold(value);
    orders_.push_back({.form = form, .a = place});
  }

  std::vector<Order> Take() { return std::move(orders_); }

 private:
  int Read(int value) {
    is_read_[value] = true;
    return value;
  }

  void Hold(int value) {
    if (std::exchange(held_, value) == value) return;
    orders_.push_back({.form = Form::kRead, .a = Read(value)});
  }

  std::vector<bool>& is_read_;
  std::vector<Order> orders_;
  int held_ = kNothing;
};

// An output may lie on an input, so none is written before the last instruction that reads one.
int FirstToWrite(const op::Map& map, const std::vector<Varies>& varies) {
  const std::vector<Instruction>& code = map.expression.code;
  int first = 0;
  for (int value = 0; value < std::ssize(code) && map.sums == 0; ++value) {
    for (int i = 0; i < Arity(code[value].op); ++i) {
      const int operand = code[value].operands[i];
      if (code[operand].op == Operator::kLoad && varies[operand] == Varies::kAlways) first = value;
    }
  }
  return first;
}

}  // namespace

std::array<std::vector<Order>, 3> WriteOrders(const op::Map& map, const std::vector<Varies>& varies,
                                              const Places& places) {
  const std::vector<int>& results = map.expression.results;
  const auto values = static_cast<int>(varies.size());
  std::vector<bool> is_read(values);
  std::array writers = {Writer(is_read), Writer(is_read), Writer(is_read)};
  std::vector<bool> is_put(results.size());
  const auto put = [&](size_t result) {
    const int place = places.Result(static_cast<int>(result));
    const Form store = places.narrow[place] ? Form::kNarrow : Form::kWrite;
    writers.back().Put(results[result], result < map.stored() ? store : Form::kAddTo, place);
    is_put[result] = true;
  };

  const int first_to_write = FirstToWrite(map, varies);
  for (int value = 0; value < values; ++value) {
    const Instruction& instruction = map.expression.code[value];
    if (places.narrow[places.Source(value)]) writers.back().Widen(value, places.Source(value));
    if (Arity(instruction.op) == 0) continue;
    writers[static_cast<int>(varies[value])].Compute(value, instruction);
    if (varies[value] != Varies::kAlways || value < first_to_write) continue;
    for (size_t result = 0; result < results.size(); ++result) {
      if (results[result] == value) put(result);
    }
  }
  for (size_t result = 0; result < results.size(); ++result) {
    if (!is_put[result]) put(result);
  }

  std::array lists = {writers[0].Take(), writers[1].Take(), writers[2].Take()};
  for (std::vector<Order>& list : lists) {
    std::erase_if(list, [&](const Order& order) {
      return order.form == Form::kWrite && order.a < values && !is_read[order.a];
    });
  }
  return lists;
}

}  // namespace lionet::cpu
