// Map: the expression is run over one tile of elements at a time, a SIMD loop an instruction.
//
// Each value lies in a slot of the thread's scratch, and slots are reused so that they stay in L1.
// A cheap operator shares a loop with its only reader; the build forbids contracting the two.
#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>

#include "backend/cpu/map_loops.h"
#include "backend/cpu/panel.h"
#include "backend/cpu/routine.h"

namespace lionet::cpu {
namespace {

constexpr int64_t kTile = 256;
constexpr int64_t kLongestTile = 1024;

// How much of a value there is to compute. The first two are computed once, before the tiles.
enum class Varies {
  kNever,       // One vector: constants, one-element inputs, and all that follows from them.
  kWithinTile,  // One tile: an input such as [1, C], where the tile is a multiple of C.
  kAlways
};

struct Step {
  Instruction instruction;
  int value = 0;  // Its position in the code.
  Varies varies = Varies::kNever;
  int64_t slot = 0;  // In floats from the start of the thread's scratch.
  OperatorLoop loop = nullptr;
  int arity = 0;          // How many of the instruction's operands the loop reads.
  bool absorbed = false;  // Another step's loop computes it.
  // For a load:
  Axes walk;
  int64_t start = 0;  // Of the walk, in the input.
  DType dtype = DType::kFloat32;
  bool in_place = false;  // Whole tiles are read where they lie.
};

Axes BroadcastWalk(const Shape& input, const Shape& whole) {
  Axes walk = DenseAxes(input);
  for (size_t i = 0; i < whole.size(); ++i) {
    walk[i] = {whole[i], input[i] == 1 ? 0 : walk[i].stride};
  }
  return Coalesce(walk);
}

DrawWalks WalksOf(const Draw& draw, const Shape& shape) {
  DrawWalks walks;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    walks.elements.push_back({shape[axis], draw.element_strides[axis]});
    walks.samples.push_back({shape[axis], axis == draw.sample_axis ? 1 : 0});
  }
  return {Coalesce(walks.elements), Coalesce(walks.samples)};
}

// The sums of a Map. Its elements are cut into parts, and each part adds its terms up in a line of
// whole rows. At the end the parts are added in order, and then the rows. All of that follows from
// the counts of rows and columns, so a sum has the same bits whichever Map it is part of.
class Totals {
 public:
  Totals() = default;
  explicit Totals(const op::Map& map)
      : sums_(map.sums),
        elements_(ElementCount(map.shape)),
        columns_(map.columns),
        line_(std::min(elements_, RoundUp(kLongestTile, columns_))),
        parts_(static_cast<int>(
            std::clamp<int64_t>(elements_ / (kLeastLines * line_), 1, kMostParts))) {}

  int count() const { return sums_; }
  int parts() const { return parts_; }
  int64_t floats() const { return parts_ * part_floats(); }

  Share Elements(int part) const {
    const Share lines = Cut(CeilDiv(elements_, line_), parts_, part);
    return {part, lines.begin * line_, std::min(lines.end * line_, elements_)};
  }

  float* Begin(float* scratch, int64_t part) const {
    std::fill_n(scratch + part * part_floats(), part_floats(), 0.0F);
    return scratch + part * part_floats();
  }

  // The terms of the elements from `start` on.
  void Add(float* part, int sum, const float* terms, int64_t start, int64_t count) const {
    const int64_t place = start % line_;
    const int64_t head = std::min(count, line_ - place);
    AddTo(terms, head, part + sum * line_ + place);
    AddTo(terms + head, count - head, part + sum * line_);
  }

  void Finish(float* scratch, int sum, float* output) const {
    float* line = scratch + sum * line_;
    for (int part = 1; part < parts_; ++part) AddTo(line + part * part_floats(), line_, line);
    std::copy_n(line, columns_, output);
    for (int64_t row = columns_; row < line_; row += columns_) AddTo(line + row, columns_, output);
  }

 private:
  static constexpr int64_t kLeastLines = 16;
  static constexpr int64_t kMostParts = 64;

  int64_t part_floats() const { return RoundUp(sums_ * line_, kLine); }

  int sums_ = 0;
  int64_t elements_ = 0;
  int64_t columns_ = 1;
  int64_t line_ = 1;
  int parts_ = 0;
};

class TiledMap {
 public:
  TiledMap(const op::Map& map, const Signature& signature, Team team)
      : team_(team), expression_(map.expression), elements_(ElementCount(map.shape)) {
    for (const Draw& draw : expression_.draws) draw_walks_.push_back(WalksOf(draw, map.shape));
    std::vector<Step> steps;
    steps.reserve(expression_.code.size());
    for (const Instruction& instruction : expression_.code) {
      steps.push_back(Describe(instruction, steps, map, signature.inputs));
    }
    tile_ = RoundUp(kTile, tile_);
    PairSteps(steps);
    AssignSlots(steps);
    for (const Step& step : steps) {
      if (!step.absorbed) (step.varies == Varies::kAlways ? body_ : hoisted_).push_back(step);
    }
    cost_ = tile_ * std::ssize(body_) / 2 + tile_;

    if (map.sums > 0) totals_ = Totals(map);
    const auto& results = expression_.results;
    if (!body_.empty() && body_.back().loop != nullptr) {
      direct_output_ = std::ranges::find(results, body_.back().value) - results.begin();
    }
  }

  int64_t scratch_floats() const { return frames_floats() + totals_.floats(); }

  void operator()(const Arguments& arguments) {
    float* totals = Data(arguments.scratch) + frames_floats();
    team_.For(items(), item_cost(), [&](Share share) {
      float* slots = Data(arguments.scratch) + share.index * share_floats();
      auto* operands = reinterpret_cast<Operand*>(slots + slot_floats_);
      std::uninitialized_default_construct_n(operands, expression_.code.size());
      const Frame frame{arguments, slots, operands};
      for (const Step& step : hoisted_) {
        const bool uniform = step.varies == Varies::kNever;
        Run(step, frame, 0, uniform ? kLine : std::min(tile_, elements_), frame.slots + step.slot);
        frame.operands[step.value].mask = uniform ? 0 : -1;
      }
      for (int64_t item = share.begin; item < share.end; ++item) {
        if (totals_.count() == 0) {
          RunTile(frame, item * tile_, elements_, nullptr);
          continue;
        }
        float* part = totals_.Begin(totals, item);
        const Share own = totals_.Elements(static_cast<int>(item));
        for (int64_t at = own.begin; at < own.end; at += tile_) RunTile(frame, at, own.end, part);
      }
    });
    for (int sum = 0; sum < totals_.count(); ++sum) {
      totals_.Finish(totals, sum, Output(arguments, stored() + sum));
    }
  }

 private:
  // One thread's state, in its part of the scratch.
  struct Frame {
    const Arguments& arguments;
    float* slots;
    Operand* operands;  // Where each value is now.
  };

  size_t stored() const { return expression_.results.size() - totals_.count(); }
  int64_t tiles() const { return CeilDiv(elements_, tile_); }
  // What the threads share out: tiles, or the parts of the sums.
  int64_t items() const { return totals_.count() > 0 ? totals_.parts() : tiles(); }
  int64_t item_cost() const { return tiles() / items() * cost_; }
  int64_t frames_floats() const { return team_.Shares(items(), item_cost()) * share_floats(); }

  int64_t share_floats() const {
    return Apart(slot_floats_ +
                 std::ssize(expression_.code) * int64_t{sizeof(Operand) / sizeof(float)});
  }

  // Also makes `tile_` a multiple of the input's period, if that leaves it short enough.
  Step Describe(const Instruction& instruction, const std::vector<Step>& earlier,
                const op::Map& map, const std::vector<TensorType>& inputs) {
    const Shape& shape = map.shape;
    Step step;
    step.instruction = instruction;
    step.value = static_cast<int>(earlier.size());
    step.loop = LoopOf(instruction.op);
    step.arity = Arity(instruction.op);
    for (int i = 0; i < step.arity; ++i) {
      step.varies = std::max(step.varies, earlier[instruction.operands[i]].varies);
    }
    if (instruction.op == Operator::kUniform) step.varies = Varies::kAlways;
    if (instruction.op != Operator::kLoad) return step;

    const TensorType& input = inputs[instruction.index];
    step.dtype = input.dtype;
    const auto slice = map.slices.find(instruction.index);
    if (slice != map.slices.end()) {
      const Shape& x = input.shape;
      step.start = slice->second.start * x[2];
      step.walk = {{x[0], x[1] * x[2]}, {slice->second.size * x[2], 1}};
      if (x[0] * step.walk[1].size > 1) {
        step.varies = Varies::kAlways;
        return step;
      }
    }
    if (input.elements() == 1 || slice != map.slices.end()) {
      step.walk = {{kLine, 0}};
      return step;
    }
    step.walk = BroadcastWalk(input.shape, shape);
    const int64_t period = elements_ / step.walk[0].size;
    const int64_t tile = std::lcm(tile_, period);
    // The parts of a sum start on any row.
    const bool periodic = step.walk[0].stride == 0 && tile <= kLongestTile &&
                          (map.sums == 0 || map.columns % period == 0);
    if (periodic) tile_ = tile;
    step.varies = periodic ? Varies::kWithinTile : Varies::kAlways;
    // An input that is also a result is copied, as writing another result may overwrite it.
    step.in_place = input == TensorType{shape} &&
                    (map.sums > 0 || std::ranges::count(expression_.results, step.value) == 0);
    return step;
  }

  std::vector<int> CountUses(const std::vector<Step>& steps) const {
    std::vector<int> uses(steps.size());
    for (const int result : expression_.results) ++uses[result];
    for (const Step& step : steps) {
      for (int i = 0; i < step.arity; ++i) ++uses[step.instruction.operands[i]];
    }
    return uses;
  }

  void PairSteps(std::vector<Step>& steps) const {
    const std::vector<int> uses = CountUses(steps);
    for (Step& step : steps) {
      auto& operands = step.instruction.operands;
      for (int i = 0; i < 2 && step.arity == 2; ++i) {
        Step& inner = steps[operands[i]];
        if (inner.arity != 2 || inner.varies != Varies::kAlways || uses[inner.value] > 1) continue;
        const OperatorLoop pair = LoopOfPair(step.instruction.op, inner.instruction.op, i == 1);
        if (pair == nullptr) continue;
        operands = {inner.instruction.operands[0], inner.instruction.operands[1], operands[1 - i]};
        step.loop = pair;
        step.arity = 3;
        inner.arity = 0;
        inner.absorbed = true;
      }
    }
  }

  // The scratch starts with the spare slot of the draws. Each slot has a vector to spare.
  void AssignSlots(std::vector<Step>& steps) {
    std::vector<int> uses = CountUses(steps);
    slot_floats_ = tile_ + kLine;
    std::vector<int64_t> unused;
    for (Step& step : steps) {
      if (step.absorbed) continue;
      for (int i = 0; i < step.arity; ++i) {
        const Step& operand = steps[step.instruction.operands[i]];
        if (--uses[operand.value] == 0 && operand.varies == Varies::kAlways) {
          unused.push_back(operand.slot);
        }
      }
      if (step.varies == Varies::kAlways && !unused.empty()) {
        step.slot = unused.back();
        unused.pop_back();
      } else {
        step.slot = slot_floats_;
        slot_floats_ += (step.varies == Varies::kNever ? 0 : tile_) + kLine;
      }
    }
  }

  // Memory would otherwise rest while a tile is computed. Unless it is inlined, GCC takes this
  // function to have no effect.
  [[gnu::always_inline]] void PrefetchNextTile(const float* tile) const {
    for (int64_t i = tile_; i < 2 * tile_; i += kLine) __builtin_prefetch(tile + i);
  }

  // Outputs are written last, when every input has been read.
  void RunTile(const Frame& frame, int64_t start, int64_t end, float* totals) const {
    const int64_t count = std::min(tile_, end - start);
    const auto& results = expression_.results;
    const bool direct = count == tile_ && direct_output_ < stored();
    for (const Step& step : body_) {
      if (step.in_place && count == tile_) {
        const float* input = Input(frame.arguments, step.instruction.index) + start;
        frame.operands[step.value].data = input;
        PrefetchNextTile(input);
      } else if (direct && &step == &body_.back()) {
        Run(step, frame, start, count, Output(frame.arguments, direct_output_) + start);
      } else {
        Run(step, frame, start, count, frame.slots + step.slot);
      }
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const Operand& result = frame.operands[results[i]];
      if (i >= stored()) {
        const int64_t run = result.mask == 0 ? kLine : count;
        for (int64_t done = 0; done < count; done += run) {
          totals_.Add(totals, static_cast<int>(i - stored()), result.data, start + done,
                      std::min(run, count - done));
        }
        continue;
      }
      float* output = Output(frame.arguments, i) + start;
      PrefetchNextTile(output);
      if (result.data == output) continue;
      int64_t done = 0;
      for (; result.mask == 0 && done + kLine <= count; done += kLine) {
        std::memcpy(output + done, result.data, kLine * sizeof(float));
      }
      std::memcpy(output + done, result.data, (count - done) * sizeof(float));
    }
  }

  void Run(const Step& step, const Frame& frame, int64_t start, int64_t count, float* out) const {
    const Instruction& instruction = step.instruction;
    if (step.loop != nullptr) {
      const auto& [a, b, c] = instruction.operands;
      step.loop(frame.operands[a], frame.operands[b], frame.operands[c], out, count);
    } else if (instruction.op == Operator::kLoad) {
      Spread(step.walk, Input(frame.arguments, instruction.index) + step.start, step.dtype, start,
             count, out);
    } else if (instruction.op == Operator::kConstant) {
      std::fill_n(out, count, instruction.constant);
    } else {
      const Draw& draw = expression_.draws[instruction.index];
      DrawUniform(draw, draw_walks_[instruction.index],
                  Input<uint32_t>(frame.arguments, draw.counter), start, count, frame.slots, out);
    }
    frame.operands[step.value].data = out;
  }

  Team team_;
  Expression expression_;
  int64_t elements_;
  int64_t tile_ = kLine;
  int64_t cost_ = 0;  // Of a tile.
  int64_t slot_floats_ = 0;
  size_t direct_output_ = SIZE_MAX;  // The output that the last step writes with no copy.
  Totals totals_;
  std::vector<DrawWalks> draw_walks_;
  std::vector<Step> hoisted_;
  std::vector<Step> body_;
};

}  // namespace

Routine Plan(const op::Map& map, const Signature& signature, Team team) {
  const TiledMap tiled(map, signature, team);
  return {tiled, tiled.scratch_floats()};
}

}  // namespace lionet::cpu
