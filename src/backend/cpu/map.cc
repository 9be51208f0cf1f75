// Map: the expression is run over one tile of elements at a time, by the machine of map_loops.h.
//
// Each value has a place. Inputs and outputs are used where they lie if the tile is whole and
// unbroken there; everything else has a slot in the thread's scratch, which stays in L1.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>

#include "backend/cpu/blocks.h"
#include "backend/cpu/map_loops.h"
#include "backend/cpu/map_orders.h"
#include "backend/cpu/routine.h"
#include "backend/cpu/totals.h"
#include "base/dtype.h"

namespace lionet::cpu {
namespace {

constexpr int64_t kLongestPeriod = 8192;
// What a tile needs of a slot: Spread may write one vector more.
constexpr int64_t kSlot = kTile + kLine;

// A value that is put in its place before the orders run: a load, a constant or a draw.
struct Leaf {
  int value = 0;
  Instruction instruction;
  Varies varies = Varies::kAlways;
  // For a load:
  Axes walk = {};
  int64_t start = 0;  // Of the walk, in the input.
  DType dtype = DType::kFloat32;
  bool in_place = false;  // It may be read where it lies.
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

// Also makes `period` a multiple of the input's, if that leaves it short enough.
Leaf DescribeLeaf(int value, const op::Map& map, const std::vector<TensorType>& inputs,
                  int64_t& period) {
  Leaf leaf{value, map.expression.code[value]};
  if (leaf.instruction.op == Operator::kConstant) leaf.varies = Varies::kNever;
  if (leaf.instruction.op != Operator::kLoad) return leaf;

  const TensorType& input = inputs[leaf.instruction.index];
  const Shape& x = input.shape;
  leaf.dtype = input.dtype;
  const auto slice = map.slices.find(leaf.instruction.index);
  const bool is_sliced = slice != map.slices.end();
  if (is_sliced) leaf.start = slice->second.start * x[2];
  if ((is_sliced ? x[0] * slice->second.size * x[2] : input.elements()) == 1) {
    leaf.varies = Varies::kNever;
    leaf.walk = {{kTile, 0}};
    return leaf;
  }
  leaf.walk = is_sliced ? Axes{{x[0], x[1] * x[2]}, {slice->second.size * x[2], 1}}
                        : BroadcastWalk(x, map.shape);
  if (leaf.walk[0].stride == 0) {
    const int64_t own = ElementCount(map.shape) / leaf.walk[0].size;
    if (own <= kLongestPeriod && std::lcm(period, own) <= kLongestPeriod) {
      period = std::lcm(period, own);
      leaf.varies = Varies::kInPeriod;
      return leaf;
    }
  }
  // An input that is also a result is copied, as writing another result may overwrite it.
  const std::vector<int>& results = map.expression.results;
  leaf.in_place = input.dtype != DType::kInt32 && leaf.walk.back().stride == 1 &&
                  (map.sums > 0 || results.size() == 1 || std::ranges::count(results, value) == 0);
  return leaf;
}

// Memory would otherwise rest while a tile is computed. Unless it is inlined, GCC takes this
// function to have no effect.
[[gnu::always_inline]] inline void PrefetchLaterTile(Numbers tile) {
  const float* later = tile.floats() + 2 * kTile;
  for (int64_t i = 0; i < kTile / 2; i += kLine) __builtin_prefetch(later + i);
  if (tile.narrow()) return;
  for (int64_t i = kTile / 2; i < kTile; i += kLine) __builtin_prefetch(later + i);
}

class TiledMap {
 public:
  TiledMap(const op::Map& map, const Signature& signature, Team team)
      : elements_(ElementCount(map.shape)),
        places_(map),
        stored_(static_cast<int>(map.stored())),
        integers_(map.integers),
        draws_(map.expression.draws),
        totals_(map) {
    for (const Draw& draw : draws_) draw_walks_.push_back(WalksOf(draw, map.shape));
    std::vector<Varies> varies(places_.values, Varies::kNever);
    for (int value = 0; value < places_.values; ++value) {
      const Instruction& instruction = map.expression.code[value];
      for (int i = 0; i < Arity(instruction.op); ++i) {
        varies[value] = std::max(varies[value], varies[instruction.operands[i]]);
      }
      if (Arity(instruction.op) == 0) {
        const Leaf leaf = DescribeLeaf(value, map, signature.inputs, period_);
        varies[value] = leaf.varies;
        places_.narrow[places_.Source(value)] = leaf.in_place && IsNarrow(leaf.dtype);
        leaves_[static_cast<int>(leaf.varies)].push_back(leaf);
      }
      if (varies[value] == Varies::kInPeriod) periodic_.push_back(value);
    }
    for (int i = 0; i < stored_; ++i) {
      places_.narrow[places_.Result(i)] = IsNarrow(signature.outputs[i].dtype);
    }
    orders_ = WriteOrders(map, varies, places_);

    // A spare slot comes first.
    slots_.assign(places_.narrow.size(), kSlot);
    for (const int value : periodic_) slots_[value] = RoundUp(period_, kTile) + kSlot;
    slot_floats_ = std::accumulate(slots_.begin(), slots_.end(), kSlot);
    std::exclusive_scan(slots_.begin(), slots_.end(), slots_.begin(), kSlot);

    // The threads share out tiles, or the parts of the sums.
    const int64_t items = map.sums > 0 ? totals_.parts() : tiles();
    const int64_t tile_cost = kTile * (1 + std::ssize(orders_.back()) / 2);
    deck_.emplace(team, items, tiles() / items * tile_cost,
                  32 * CeilDiv(period_, kTile) * items / tiles());
  }

  int64_t scratch_floats() const { return deck_->threads() * thread_floats() + totals_.floats(); }

  void operator()(const Arguments& arguments) const {
    float* totals = Data(arguments.scratch) + deck_->threads() * thread_floats();
    deck_->Deal([&](Share piece, int thread) {
      float* slots = Data(arguments.scratch) + thread * thread_floats();
      const Frame frame{arguments, slots, reinterpret_cast<float**>(slots + slot_floats_), totals};
      Hoist(frame);
      if (totals_.sums() == 0) return RunTiles(frame, piece);
      for (auto part = static_cast<int>(piece.begin); part < piece.end; ++part) {
        totals_.Clear(totals, part);
        RunTiles(frame, Cut(tiles(), totals_.parts(), part));
      }
    });
    totals_.AddParts(totals, deck_->team());
    for (int sum = 0; sum < totals_.sums(); ++sum) {
      totals_.Finish(totals, sum, Output(arguments, stored_ + sum));
    }
  }

 private:
  // One thread's state.
  struct Frame {
    const Arguments& arguments;
    float* slots;
    float** places;
    float* totals;
  };

  int64_t tiles() const { return CeilDiv(elements_, kTile); }
  int64_t thread_floats() const {
    return Apart(slot_floats_ + 2 * std::ssize(slots_));  // A place takes two floats at most.
  }

  void Hoist(const Frame& frame) const {
    for (size_t i = 0; i < slots_.size(); ++i) frame.places[i] = frame.slots + slots_[i];
    Compute(Varies::kNever, frame, 0, kTile);
    const int64_t length = periodic_.empty() ? 0 : std::min(elements_, period_ + kTile);
    for (int64_t start = 0; start < length; start += kTile) {
      PlacePeriodic(frame, start);
      Compute(Varies::kInPeriod, frame, start, std::min(kTile, length - start));
    }
  }

  void PlacePeriodic(const Frame& frame, int64_t offset) const {
    for (const int value : periodic_) frame.places[value] = frame.slots + slots_[value] + offset;
  }

  // The index of the tiles is their part of the sums.
  void RunTiles(const Frame& frame, Share tiles) const {
    const auto target = [&](int result, int64_t start) -> Numbers {
      if (result >= stored_)
        return totals_.Place(frame.totals, tiles.index, result - stored_, start);
      return Numbers(Output(frame.arguments, result), places_.narrow[places_.Result(result)]) +
             start;
    };
    float** const places = frame.places + places_.Result(0);
    for (int64_t start = tiles.begin * kTile; start < tiles.end * kTile; start += kTile) {
      const int64_t count = std::min(kTile, elements_ - start);
      if (!periodic_.empty()) PlacePeriodic(frame, start % period_);
      for (int i = 0; i < places_.results; ++i) {
        if (count < kTile) {
          places[i] = frame.slots + slots_[places_.Result(i)];
          std::fill_n(places[i], kTile, 0.0F);
          continue;
        }
        const Numbers tile = target(i, start);
        places[i] = tile.floats();
        if (i < stored_) PrefetchLaterTile(tile);
      }
      Compute(Varies::kAlways, frame, start, count);
      for (int i = 0; i < places_.results && count < kTile; ++i) {
        const Numbers tile = target(i, start);
        if (i < stored_) {
          std::memcpy(tile.data(), places[i], tile.Bytes(count));
        } else {
          AddTo(places[i], count, tile.floats());
        }
      }
      for (const int i : integers_) {
        ConvertNumbers<float, int32_t>(target(i, start).data(), count, target(i, start).data());
      }
    }
  }

  void Compute(Varies varies, const Frame& frame, int64_t start, int64_t count) const {
    for (const Leaf& leaf : leaves_[static_cast<int>(varies)]) Provide(leaf, frame, start, count);
    RunOrders(orders_[static_cast<int>(varies)], frame.places, count);
  }

  void Provide(const Leaf& leaf, const Frame& frame, int64_t start, int64_t count) const {
    const Instruction& instruction = leaf.instruction;
    const bool narrow = IsNarrow(leaf.dtype);
    const int index = narrow && leaf.in_place ? places_.Source(leaf.value) : leaf.value;
    float*& place = frame.places[index];
    if (instruction.op == Operator::kConstant) {
      std::fill_n(place, count, instruction.constant);
      return;
    }
    if (instruction.op == Operator::kUniform) {
      const Draw& draw = draws_[instruction.index];
      DrawUniform(draw, draw_walks_[instruction.index],
                  Input<uint32_t>(frame.arguments, draw.counter), start, count, frame.slots, place);
      return;
    }
    const Numbers input = Numbers(Input(frame.arguments, instruction.index), narrow) + leaf.start;
    if (!leaf.in_place) return Spread(leaf.walk, input, leaf.dtype, start, count, place);
    const bool is_dense = leaf.walk.size() == 1;
    const int64_t run = leaf.walk.back().size;
    if ((is_dense ? start : start % run) + kTile <= run) {
      const Numbers tile = input + (is_dense ? start : OffsetAt(leaf.walk, start));
      place = tile.floats();
      return PrefetchLaterTile(tile);
    }
    place = frame.slots + slots_[index];
    Spread(leaf.walk, input, leaf.dtype, start, count, narrow ? frame.slots : place);
    if (narrow) CopyNumbers(frame.slots, count, {place, true});
  }

  int64_t elements_;
  Places places_;
  int stored_;  // The results that are not summed.
  std::set<int> integers_;
  std::vector<Draw> draws_;
  std::vector<DrawWalks> draw_walks_;
  Totals totals_;
  int64_t period_ = 1;
  std::vector<int> periodic_;                 // The values that vary in the period.
  std::array<std::vector<Leaf>, 3> leaves_;   // By Varies.
  std::array<std::vector<Order>, 3> orders_;  // Likewise.
  std::vector<int64_t> slots_;                // For each place, in the thread's scratch.
  int64_t slot_floats_ = 0;
  std::optional<Deck> deck_;
};

}  // namespace

Routine Plan(const op::Map& map, const Signature& signature, Team team) {
  const TiledMap tiled(map, signature, team);
  return {tiled, tiled.scratch_floats()};
}

}  // namespace lionet::cpu
