#include "lionet/parameters.h"

#include <algorithm>

#include "base/fail.h"
#include "base/logging.h"
#include "base/text.h"
#include "data/values.h"
#include "driver/initial_state.h"
#include "driver/launch_options.h"
#include "driver/load_job.h"
#include "train/state/state_names.h"
#include "train/worker/batches.h"

namespace lionet {
namespace {

bool IsParameter(const std::string& tensor) { return !tensor.starts_with("state/"); }

// Without any, the inputs' `shape`s are all there is to build the net from.
bool HasData(const Job& job) {
  return std::ranges::any_of(job.proto().neuralnet().layer(),
                             [](const LayerProto& layer) { return layer.store_conf().has_path(); });
}

Checkpoint CurrentCheckpoint(const RunOptions& options) {
  InitLogging();
  LoadedJob loaded = LoadToUse(options, Pick::kNewest, Task::kGenerate);
  if (std::optional<Saved>& saved = loaded.saved) {
    saved->checkpoint.metadata["step"] = std::to_string(saved->step);
    return ReadCheckpoint(saved->checkpoint);
  }
  const Job job = HasData(loaded.job) ? LoadToTrain(options).job : LoadToBench(options);
  const TrainingPlan plan(
      job, {Task::kTrain, ChooseTopology(job, options, Task::kTrain), FileStatistics(job)});
  const StateIo io(plan, FreshState(plan).tensors);
  Checkpoint fresh;
  for (const auto& [name, parameter, slot] : StateTensors(plan)) {
    const Shape& shape = parameter->spec.shape;
    StoredTensor& tensor = fresh.tensors[name] = {shape, std::vector<float>(ElementCount(shape))};
    io.Reader(*parameter, slot)(0, tensor.values);
  }
  fresh.metadata["step"] = std::to_string(job.proto().step());
  return fresh;
}

}  // namespace

NamedParameters ReadParameters(const RunOptions& options) {
  Checkpoint checkpoint = CurrentCheckpoint(options);
  NamedParameters parameters;
  for (auto& [name, tensor] : checkpoint.tensors) {
    if (IsParameter(name)) parameters[name] = {tensor.shape, std::move(tensor.values)};
  }
  return parameters;
}

void WriteParameters(const RunOptions& options, const NamedParameters& changes,
                     const std::string& path) {
  Checkpoint checkpoint = CurrentCheckpoint(options);
  std::vector<std::string> names;
  for (const auto& tensor : checkpoint.tensors) {
    if (IsParameter(tensor.first)) names.push_back(tensor.first);
  }
  for (const auto& [name, change] : changes) {
    if (!std::ranges::binary_search(names, name)) {
      throw BadInput("the job has no parameter '{}'.{}", name, Suggestion(name, names));
    }
    StoredTensor& tensor = checkpoint.tensors.at(name);
    if (change.shape != tensor.shape || change.values.size() != tensor.values.size()) {
      throw BadInput("parameter '{}' is {}, but its new value is {}", name, ToString(tensor.shape),
                     ToString(change.shape));
    }
    if (!AllFinite(change.values)) {
      throw BadInput("the new value of '{}' holds a NaN or an infinity", name);
    }
    tensor.values = change.values;
    checkpoint.tensors.erase(UnaveragedName(name));  // Training goes on from the new value.
  }
  WriteCheckpoint(path, checkpoint);
}

}  // namespace lionet
