// A job's state has two forms. Files hold it as whole tensors by name, and processes as ranges of
// flat blocks. This converts between them a range at a time, so nobody needs room for all of it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "comm/messages.pb.h"
#include "store/tensor_source.h"
#include "train/training_plan.h"

namespace lionet {

// The state after `step` updates. A parameter that `tensors` lacks has its initial values, and an
// updater's state that it lacks is zero. So a job that starts afresh has no tensors at all.
struct JobState {
  int64_t step = 0;
  FileTensors tensors{};
};

// One tensor of a checkpoint. Slot 0 is the parameter; the others are the updater's states of it.
// See state_names.h.
struct StateTensor {
  std::string name;
  const Parameter* parameter;
  int slot;
};
std::vector<StateTensor> StateTensors(const TrainingPlan& plan);
// Those of slot 0.
std::vector<StateTensor> ParameterTensors(const ParameterTable& table);

// Floats of one slot of a group's block.
struct BlockRange {
  ParameterGroup group;
  int slot = 0;
  Range floats;
};
wire::Floats ToWire(const BlockRange& range);
// Throws if it is larger than a frame.
BlockRange FromWire(const wire::Floats& floats);

// For the processes. `tensors` must stay open for as long as they use the result.
wire::StateFiles ShareFiles(const TrainingPlan& plan, const FileTensors& tensors);

// It may be used from several threads at once.
class StateIo {
 public:
  // `listed` gives each tensor of `files` its meaning. Its parameters are in the table's order.
  StateIo(const Job& job, const std::vector<StateTensor>& listed, const FileTensors& files);
  StateIo(const TrainingPlan& plan, const FileTensors& files)
      : StateIo(plan.job(), StateTensors(plan), files) {}
  // Opens the driver's files with the `flags` of open(2), if this process is on the driver's host.
  StateIo(const TrainingPlan& plan, const wire::StateFiles& shared, bool on_drivers_host,
          int flags);

  // If not, only the driver can read and write the ranges that are InFiles.
  bool has_files_open() const { return has_files_open_; }
  bool InFiles(const BlockRange& range) const;
  bool IsZero(const BlockRange& range) const { return !IsWeights(range.slot) && !InFiles(range); }

  // From the tensor's file or, without one, as JobState says.
  RangeReader Reader(const Parameter& parameter, int slot) const;
  // The padding between parameters becomes zeros.
  void Read(const BlockRange& range, std::span<float> floats) const;
  // Leaves out what has no file.
  void Write(const BlockRange& range, std::span<const float> floats) const;

 private:
  bool IsWeights(int slot) const { return slot == 0 || slot == model_slot_; }
  // Null if no file gives that slot.
  const FileTensor* Source(const Parameter* parameter, int slot) const;

  const Job& job_;
  ShardIndex shards_;
  int model_slot_ = 0;
  std::map<std::pair<const Parameter*, int>, FileTensor> files_;  // By parameter and slot.
  bool has_files_open_ = true;

  // The last large parameter whose initialiser makes only the whole, as its ranges come in turn.
  mutable std::mutex mutex_;
  mutable std::pair<const Parameter*, std::shared_ptr<std::vector<float>>> initialized_;
};

}  // namespace lionet
