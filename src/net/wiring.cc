#include "net/wiring.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "job/phases.h"

namespace lionet {
namespace {

// Each is a source of its own, with nodes of its own.
constexpr int64_t kMaxWires = 4096;

UnrollConnType Connection(const LayerProto& layer, int position) {
  return position < layer.unroll_conn_type_size() ? layer.unroll_conn_type(position)
                                                  : kUnrollOneToOne;
}

int64_t Shift(const LayerProto& layer, int position) {
  return position < layer.shift_size() ? layer.shift(position) : 0;
}

// A layer that picks without indices takes a source's axis apart into its own time steps.
bool GathersSteps(const LayerProto& layer) {
  const LayerTraits traits = TraitsOf(layer);
  return traits.flow == Flow::kPicks && traits.picked.empty() && layer.srclayers_size() == 1;
}

}  // namespace

std::optional<int64_t> StepMap::At(int64_t step) const {
  if (step < active.first || step >= active.end) return std::nullopt;
  return first + (step - active.first) * stride;
}

Value Rearrange(Value x, int64_t entries, const StepMap& map) {
  const int64_t rows = x.size(0) / entries;
  const auto of_steps = [&](int64_t steps) {
    Shape shape = x.shape();
    shape[0] = steps * rows;
    return shape;
  };
  const auto zeros = [&](int64_t steps) { return Fill(x.graph(), of_steps(steps), 0); };
  const int64_t count = map.active.size();
  if (count == 0) return zeros(map.steps);
  Value read = Slice(x, 0, map.first * rows, (map.stride == 0 ? 1 : count) * rows);
  if (map.stride == 0 && count > 1) {
    read = Reshape(Broadcast(Reshape(read, {1, -1}), {count, read.type().elements()}),
                   of_steps(count));
  }
  std::vector<Value> parts;
  if (map.active.first > 0) parts.push_back(zeros(map.active.first));
  parts.push_back(read);
  if (map.active.end < map.steps) parts.push_back(zeros(map.steps - map.active.end));
  return Concat(parts, 0);
}

Wiring::Wiring(const Job& job, Phase phase) : job_(job), listed_(job.Layers(phase)) {
  for (const LayerProto* layer : listed_) by_name_[layer->name()] = layer;
  Sort();

  std::map<std::string, int> depths;
  for (const LayerProto* layer : sorted_) {
    int& depth = depths[layer->name()];
    for (const int i : Connected(*layer)) depth = std::max(depth, depths[layer->srclayers(i)] + 1);
  }
  std::vector<const LayerProto*> by_depth = listed_;
  std::ranges::stable_sort(by_depth, {},
                           [&](const LayerProto* layer) { return depths[layer->name()]; });
  std::map<std::string, int> consumers;
  for (const LayerProto* layer : by_depth) {
    for (const int i : Connected(*layer)) ranks_[{layer, i}] = consumers[layer->srclayers(i)]++;
  }
}

std::vector<int> Wiring::Connected(const LayerProto& layer) {
  std::vector<int> positions;
  for (int i = 0; i < layer.srclayers_size(); ++i) {
    if (Connection(layer, i) != kUnrollCustomized) positions.push_back(i);
  }
  return positions;
}

void Wiring::Sort() {
  std::map<std::string, std::vector<size_t>> readers;
  std::vector<size_t> unbuilt_sources(listed_.size());
  std::set<size_t> ready;
  for (size_t i = 0; i < listed_.size(); ++i) {
    for (const int position : Connected(*listed_[i])) {
      readers[listed_[i]->srclayers(position)].push_back(i);
      ++unbuilt_sources[i];
    }
    if (unbuilt_sources[i] == 0) ready.insert(i);
  }
  while (!ready.empty()) {
    sorted_.push_back(listed_[ready.extract(ready.begin()).value()]);
    for (const size_t reader : readers[sorted_.back()->name()]) {
      if (--unbuilt_sources[reader] == 0) ready.insert(reader);
    }
  }
  std::vector<const LayerProto*> waiting;
  for (size_t i = 0; i < listed_.size(); ++i) {
    if (unbuilt_sources[i] > 0) waiting.push_back(listed_[i]);
  }
  if (waiting.empty()) return;
  const bool shifts =
      std::ranges::any_of(waiting, [](const LayerProto* layer) { return layer->shift_size() > 0; });
  throw BadInput("{}: layer '{}' cannot be computed, as its `srclayers` lead into a circle{}",
                 job_.Where(*waiting[0], "srclayers"), waiting[0]->name(),
                 shifts ? ". `shift` cannot close one: only a recurrent layer, such as kGRU "
                          "or kLSTM, reads its own past, and it does not list itself"
                        : "");
}

int64_t Wiring::DeclaredSteps(const LayerProto& layer) const {
  return layer.has_unroll_len() ? layer.unroll_len() : job_.proto().neuralnet().unroll_len();
}

int64_t Wiring::Steps(const LayerProto& layer) const {
  return layer.srclayers_size() == 0 ? 1 : DeclaredSteps(layer);
}

std::vector<Wire> Wiring::Wires(const LayerProto& layer) const {
  const int64_t steps = Steps(layer);
  std::vector<Wire> wires;
  for (const int position : Connected(layer)) {
    const LayerProto& source = *by_name_.at(layer.srclayers(position));
    const UnrollConnType connection = Connection(layer, position);
    const int64_t shift = Shift(layer, position);
    const auto add = [&](Range active, int64_t first, int64_t stride) {
      wires.push_back({&source, position, {steps, active, first, stride}});
    };
    if (connection != kUnrollOneToOne && shift > 0) {
      throw BadInput("`shift` goes with kUnrollOneToOne, but it reads '{}' by {}", source.name(),
                     UnrollConnType_Name(connection));
    }
    if (GathersSteps(layer) && shift == 0 && Steps(source) == 1) {
      wires.push_back({&source, position, {.stride = 0}});
    } else if (connection == kUnrollFirstToLast) {
      add({0, 1}, Steps(source) - 1, 0);
    } else if (connection == kUnrollOneToAll) {
      if (std::ssize(wires) + Steps(source) > kMaxWires) {
        throw BadInput("kUnrollOneToAll gives it more than the limit of {} sources", kMaxWires);
      }
      for (int64_t step = 0; step < Steps(source); ++step) add({0, steps}, step, 0);
    } else if (steps - shift <= DeclaredSteps(source)) {
      add({std::min(shift, steps), steps}, 0, source.srclayers_size() == 0 ? 0 : 1);
    } else {
      throw BadInput(
          "it has {}, but its source '{}' has {}; change an `unroll_len`, put a kGather between "
          "them to make an axis into time steps or, to read the same source at every step, set "
          "`unroll_conn_type: kUnrollOneToAll`",
          Counted(steps, "time step"), source.name(), DeclaredSteps(source));
    }
  }
  return wires;
}

int Wiring::Rank(const LayerProto& layer, const Wire& wire) const {
  return ranks_.at({&layer, wire.position});
}

}  // namespace lionet
