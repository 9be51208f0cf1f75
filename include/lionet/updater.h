// Updaters, rate schedules and initialisers. Each is registered under the names that a job gives as
// `type` or `user_type`:  const Registration<Updater> kSignUpdater({"Sign"}, SignDescent);
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "lionet/job.pb.h"
#include "lionet/random.h"
#include "lionet/registry.h"
#include "lionet/value.h"

namespace lionet {

// One step of a flat run of parameters. Runs are cut anywhere, so an updater must be element-wise
// unless it asks for `matrix`.
struct Update {
  Value value;     // To be replaced with the new value.
  Value gradient;  // The batch's mean, clipped, with weight decay added.
  Value rate;      // One number: the schedule's rate times `lr_scale`.
  // What the updater keeps between steps, by name, in the shape of `value`. It starts at 0 and is
  // kept in checkpoints. Assign the new state to the result.
  std::function<Value&(const std::string& name)> state;

  // For weight decay that stays out of the gradient: `gradient` without it, and its factor.
  Value undecayed_gradient = gradient;
  float weight_decay = 0;
  // One number, which the host computes before each step from the updates made so far. An updater
  // may ask for up to 16, in the same order each time.
  std::function<Value(std::function<double(int64_t step)>)> each_step{};
  // An updater that calls this gets each hidden matrix whole, as a run of its own, and is told its
  // [rows, columns]. A filter is one row. For all other runs there is no shape.
  std::function<std::optional<Shape>()> matrix = [] { return std::nullopt; };
};

using Updater = std::function<void(const UpdaterProto&, Update&)>;

// The learning rate at a step.
using Schedule = std::function<double(const LRGenProto&, int64_t step)>;

// Fills a whole parameter, in the order of its checkpointed `shape`.
using Initializer = std::function<void(const ParamGenProto&, const Shape& shape,
                                       const RandomStream&, std::span<float> values)>;

}  // namespace lionet
