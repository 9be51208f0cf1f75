#include "train/state/state_io.h"

#include <algorithm>

#include "base/fail.h"
#include "comm/endpoint.h"
#include "net/frozen_format.h"
#include "train/state/state_names.h"

namespace lionet {

std::vector<StateTensor> ParameterTensors(const ParameterTable& table) {
  std::vector<StateTensor> tensors;
  for (const Parameter& parameter : table.parameters()) {
    tensors.push_back({parameter.name, &parameter, 0});
  }
  return tensors;
}

std::vector<StateTensor> StateTensors(const TrainingPlan& plan) {
  std::vector<StateTensor> tensors = ParameterTensors(plan.table());
  const size_t parameters = tensors.size();
  int slot = 0;
  for (const std::string& state : plan.SavedStates()) {
    const UpdateRule& rule = plan.rule().value();
    ++slot;
    for (size_t i = 0; i < parameters; ++i) {
      const Parameter& parameter = *tensors[i].parameter;
      const bool is_used = slot < plan.slots() ? rule.Uses(parameter, slot)
                                               : parameter.rule == Parameter::Rule::kUpdater;
      if (!is_used) continue;
      const bool is_average = slot == rule.model_slot();
      if (is_average) tensors[i].name = UnaveragedName(parameter.name);
      tensors.push_back(
          {is_average ? parameter.name : StateName(parameter.name, state), &parameter, slot});
    }
  }
  return tensors;
}

wire::Floats ToWire(const BlockRange& range) {
  wire::Floats floats;
  floats.set_holder(range.group.holder);
  floats.set_frozen(range.group.frozen);
  floats.set_type(static_cast<int>(range.group.type));
  floats.set_slot(range.slot);
  floats.set_first(range.floats.first);
  floats.set_count(range.floats.size());
  return floats;
}

BlockRange FromWire(const wire::Floats& floats) {
  if (floats.count() > kFrameFloats) {
    throw RunFailed("{} floats of a state do not fit one frame", floats.count());
  }
  return {{floats.holder(), floats.frozen(), static_cast<DType>(floats.type())},
          floats.slot(),
          {floats.first(), floats.first() + floats.count()}};
}

wire::StateFiles ShareFiles(const TrainingPlan& plan, const FileTensors& tensors) {
  wire::StateFiles shared;
  std::map<const File*, int> numbers;
  const std::vector<StateTensor> listed = StateTensors(plan);
  for (int index = 0; index < std::ssize(listed); ++index) {
    if (!tensors.contains(listed[index].name)) continue;
    const FileTensor& tensor = tensors.at(listed[index].name);
    if (numbers.try_emplace(tensor.file.get(), shared.files_size()).second) {
      const File::Handle handle = tensor.file->Share();
      wire::SharedFile& file = *shared.add_files();
      file.set_path(handle.path);
      file.set_link(handle.link);
      file.set_device(handle.device);
      file.set_inode(handle.inode);
    }
    wire::TensorPlace& place = *shared.add_tensors();
    place.set_tensor(index);
    place.set_file(numbers.at(tensor.file.get()));
    place.set_offset(tensor.offset);
    place.set_type(tensor.type);
  }
  return shared;
}

StateIo::StateIo(const Job& job, const std::vector<StateTensor>& listed, const FileTensors& files)
    : job_(job) {
  for (const auto& [name, parameter, slot] : listed) {
    if (slot == 0) shards_.Add(*parameter);
    if (name == parameter->name) model_slot_ = std::max(model_slot_, slot);
    if (files.contains(name)) files_[{parameter, slot}] = files.at(name);
  }
}

StateIo::StateIo(const TrainingPlan& plan, const wire::StateFiles& shared, bool on_drivers_host,
                 int flags)
    : StateIo(plan, FileTensors()) {
  std::vector<std::shared_ptr<const File>> files;
  for (const wire::SharedFile& file : shared.files()) {
    const File::Handle handle{file.path(), file.link(), file.device(), file.inode()};
    files.push_back(on_drivers_host ? File::Open(handle, flags) : nullptr);
    has_files_open_ = has_files_open_ && files.back();
  }
  const std::vector<StateTensor> listed = StateTensors(plan);
  for (const wire::TensorPlace& place : shared.tensors()) {
    const StateTensor& tensor = listed.at(place.tensor());
    files_[{tensor.parameter, tensor.slot}] = {tensor.parameter->spec.shape, place.type(),
                                               files.at(place.file()), place.offset()};
  }
}

const FileTensor* StateIo::Source(const Parameter* parameter, int slot) const {
  auto file = files_.find({parameter, slot});
  if (file == files_.end() && slot == 0) file = files_.find({parameter, model_slot_});
  return file == files_.end() ? nullptr : &file->second;
}

bool StateIo::InFiles(const BlockRange& range) const {
  return std::ranges::any_of(shards_.Within(range.group, range.floats), [&](const auto& entry) {
    return Source(entry.parameter, range.slot) != nullptr;
  });
}

RangeReader StateIo::Reader(const Parameter& parameter, int slot) const {
  if (const FileTensor* file = Source(&parameter, slot)) {
    return std::bind_front(&FileTensor::Read, file);
  }
  if (!IsWeights(slot))
    return [](int64_t /*first*/, std::span<float> values) { std::ranges::fill(values, 0); };
  if (RangeReader ranges = InitialRanges(job_, parameter)) return ranges;

  const std::lock_guard lock(mutex_);
  std::shared_ptr<std::vector<float>> whole = initialized_.second;
  if (initialized_.first != &parameter) {
    whole = std::make_shared<std::vector<float>>(ElementCount(parameter.spec.shape));
    Initialize(job_, parameter, *whole);
    if (std::ssize(*whole) > kFrameFloats) initialized_ = {&parameter, whole};
  }
  return [whole](int64_t first, std::span<float> values) {
    std::copy_n(whole->begin() + first, values.size(), values.begin());
  };
}

void StateIo::Read(const BlockRange& range, std::span<float> floats) const {
  std::ranges::fill(floats, 0);
  for (const auto& [parameter, shard, filled] : shards_.Within(range.group, range.floats)) {
    ReadShard(*parameter, *shard, Reader(*parameter, range.slot), range.floats.first, floats);
    // An export holds every parameter in float32, but is to see the numbers that training saw.
    if (parameter->frozen_type != range.group.type) {
      RoundTo(parameter->frozen_type,
              floats.subspan(filled.first - range.floats.first, filled.size()));
    }
  }
}

void StateIo::Write(const BlockRange& range, std::span<const float> floats) const {
  for (const auto& [parameter, shard, filled] : shards_.Within(range.group, range.floats)) {
    const auto file = files_.find({parameter, range.slot});
    if (file == files_.end()) continue;
    WriteShard(*parameter, *shard, std::bind_front(&FileTensor::Write, &file->second),
               range.floats.first, floats);
  }
}

}  // namespace lionet
