#include "lionet/reader.h"

#include <algorithm>

#include "base/fail.h"
#include "job/phases.h"

namespace lionet {

void RecordBuffer::Want(const RecordField& field, void* place) {
  const auto is_same = [&](const Slot& slot) { return slot.field.name == field.name; };
  if (std::ranges::any_of(slots_, is_same)) return;
  auto memory = place ? nullptr : std::make_unique<std::byte[]>(field.size * sizeof(float));
  slots_.push_back({field, place ? place : memory.get(), std::move(memory)});
}

template <typename T>
std::span<T> RecordBuffer::Numbers(std::string_view name, DType dtype) const {
  for (const Slot& slot : slots_) {
    if (slot.field.dtype != dtype || slot.field.name != name) continue;
    return {static_cast<T*>(slot.place), static_cast<size_t>(slot.field.size)};
  }
  return {};
}

std::span<float> RecordBuffer::Floats(std::string_view name) const {
  return Numbers<float>(name, DType::kFloat32);
}

std::span<int32_t> RecordBuffer::Integers(std::string_view name) const {
  return Numbers<int32_t>(name, DType::kInt32);
}

const RecordField* Dataset::FindField(std::string_view name) const {
  const auto found = std::ranges::find(fields_, name, &RecordField::name);
  return found == fields_.end() ? nullptr : &*found;
}

void Dataset::ReadRecord(int64_t index, std::optional<RandomStream> random,
                         const RecordBuffer& record) const {
  if (!plain_) throw BadInput("{}: its reader states fields, but has no ReadRecord", Where(index));
  if (const std::span values = record.Floats(kValuesField); !values.empty()) {
    random ? ReadAugmented(index, *random, values) : Read(index, values);
  }
  for (int32_t& label : record.Integers(kLabelField)) label = Label(index);
  if (const std::span targets = record.Floats(kTargetsField); !targets.empty()) {
    ReadTargets(index, targets);
  }
}

void Dataset::ReadField(int64_t index, std::optional<RandomStream> random, const RecordField& field,
                        void* place) const {
  if (plain_ || FindField(field.name) == nullptr) {
    throw BadInput("{}: its reader gives no '{}'", Where(index), field.name);
  }
  RecordBuffer record;
  record.Want(field, place);
  ReadRecord(index, random, record);
}

void Dataset::Read(int64_t index, std::span<float> values) const {
  ReadField(index, {}, {kValuesField, DType::kFloat32, std::ssize(values)}, values.data());
}

void Dataset::ReadAugmented(int64_t index, RandomStream random, std::span<float> values) const {
  if (plain_) return Read(index, values);
  ReadField(index, random, {kValuesField, DType::kFloat32, std::ssize(values)}, values.data());
}

int32_t Dataset::Label(int64_t index) const {
  int32_t label = 0;
  ReadField(index, {}, {kLabelField, DType::kInt32}, &label);
  return label;
}

void Dataset::ReadTargets(int64_t index, std::span<float> targets) const {
  ReadField(index, {}, {kTargetsField, DType::kFloat32, std::ssize(targets)}, targets.data());
}

std::unique_ptr<Dataset> Reader::operator()(const ReaderRequest& request) const {
  const RecordField values = {kValuesField, DType::kFloat32, request.record_size};
  const RecordField ids = {kIdsField, DType::kInt32, request.record_size};
  const RecordField label = {
      kLabelField, DType::kInt32,
      IsTextInput(request.layer) ? request.record_size : LabelSize(request.layer.store_conf())};
  const RecordField targets = {kTargetsField, DType::kFloat32,
                               TargetSize(request.layer.store_conf())};
  std::unique_ptr<Dataset> dataset = open_(request);
  if (dataset->fields_.empty()) {
    dataset->plain_ = true;
    dataset->AddField(values);
    if (dataset->has_labels()) dataset->AddField(label);
    if (request.labelled && targets.size > 0) dataset->AddField(targets);
  }
  for (const RecordField& needed : {values, ids, label, targets}) {
    const RecordField* own = dataset->FindField(needed.name);
    if (own == nullptr || (own->dtype == needed.dtype && own->size == needed.size)) continue;
    throw BadInput("{}: its reader's field '{}' must be {} of size {} for layer '{}'",
                   request.path.string(), needed.name,
                   needed.dtype == DType::kInt32 ? "int32" : "float32", needed.size,
                   request.layer.name());
  }
  return dataset;
}

template <>
void Registry<Reader>::Add(const std::string& name, Reader entry) {
  if (const Reader* before = Find(name); before && !entry.traits_) entry.traits_ = before->traits_;
  Entries().insert_or_assign(name, std::move(entry));
}

}  // namespace lionet
