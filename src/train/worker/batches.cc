#include "train/worker/batches.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <numeric>

#include "base/cores.h"
#include "base/fail.h"
#include "data/dataset.h"
#include "data/parallel.h"
#include "job/phases.h"

namespace lionet {
namespace {

// Normal values, and uniform indices and labels, for timing without files.
class RandomDataset final : public Dataset {
 public:
  RandomDataset(const NetInput& input, RandomStream random) : input_(input), random_(random) {
    const bool is_text = IsTextInput(*input.layer);
    AddField({kValuesField, DType::kFloat32, input.record_size});
    for (const char* name : {kIdsField, kSegmentsField, kPositionsField})
      AddField({name, DType::kInt32, input.record_size});
    AddField({kWeightField, DType::kFloat32, input.record_size});
    AddField({kLabelField, DType::kInt32, is_text ? input.record_size : 1});
    AddField({kTargetsField, DType::kFloat32, input.target_size});
  }

  int64_t size() const override { return int64_t{1} << 30; }
  int threads() const override { return UsableThreads(); }
  void ReadRecord(int64_t index, std::optional<RandomStream> /*random*/,
                  const RecordBuffer& record) const override {
    const RandomStream draws = random_.Fork(index);
    uint64_t draw = 0;
    const auto below = [&](int64_t limit) {
      return static_cast<int32_t>(draws.Bits(draw++) % std::max<int64_t>(limit, 1));
    };
    for (float& value : record.Floats(kValuesField)) {
      value = input_.index_limit > 0 ? static_cast<float>(below(input_.index_limit))
                                     : draws.Normal(draw++);
    }
    for (int32_t& id : record.Integers(kIdsField)) id = below(input_.index_limit);
    for (int32_t& label : record.Integers(kLabelField)) label = below(input_.classes);
    // A packed row is one document.
    std::ranges::fill(record.Integers(kSegmentsField), 0);
    std::ranges::fill(record.Floats(kWeightField), 1.0F);
    std::iota(record.Integers(kPositionsField).begin(), record.Integers(kPositionsField).end(), 0);
    for (float& target : record.Floats(kTargetsField)) target = draws.Uniform(draw++);
  }
  std::string Where(int64_t /*index*/) const override { return "random data"; }

 private:
  NetInput input_;
  RandomStream random_;
};

template <typename T>
void Put(std::span<std::byte> feed, uint64_t offset, const T& value) {
  std::memcpy(&feed[offset], &value, sizeof value);
}

const RecordField& FieldOf(const Feed& part, const Dataset& dataset) {
  if (const RecordField* field = dataset.FindField(part.field)) return *field;
  throw BadInput("{}: the net reads the field '{}', which the record lacks", dataset.Where(0),
                 part.field);
}

// The start of one row of a feed without `columns`.
std::byte* RowOf(std::span<std::byte> feed, const Feed& part, int64_t row, int64_t size) {
  return &feed[part.offset + row * size * sizeof(float)];
}

// Writes a field into one row of a feed, unless it was read into that very place.
template <typename T>
void PutField(const Feed& part, int64_t row, int64_t rows, std::span<T> field,
              std::span<std::byte> feed) {
  if (part.columns) {
    for (int64_t step = 0; step < part.columns->steps; ++step) {
      const std::optional<int64_t> column = part.columns->At(step);
      Put(feed, part.offset + (step * rows + row) * sizeof(int32_t),
          column ? static_cast<int32_t>(field[*column]) : -1);
    }
    return;
  }
  void* const place = RowOf(feed, part, row, std::ssize(field));
  if (place == field.data()) return;
  if (part.dtype == DType::kInt32) {
    std::ranges::copy(field, static_cast<int32_t*>(place));
  } else {
    std::ranges::copy(field, static_cast<float*>(place));
  }
}

}  // namespace

Batches::Batches(const TrainingPlan& plan, Phase phase)
    : plan_(plan),
      phase_(phase),
      random_(RandomStream(plan.job().proto().seed()).Fork(Phase_Name(phase))),
      augment_(random_.Fork("augment")),
      scales_(plan.AnyNet(phase).inputs.size()) {
  for (const NetInput& input : plan.AnyNet(phase).inputs) {
    if (plan.task() == Task::kBench) {
      datasets_.push_back(std::make_unique<RandomDataset>(input, random_));
    } else {
      datasets_.push_back(OpenInput(plan.job(), input, phase));
    }
    // All inputs draw from one stream, so that files of the same length stay in step.
    orders_.emplace_back(datasets_.back()->size(), Shuffles(*input.layer, phase),
                         input.layer->store_conf().random_skip(), random_.Fork("order"));
  }
}

bool Batches::FillsSideBySide() const {
  return std::ranges::all_of(plan_.AnyNet(phase_).inputs, [&](const NetInput& input) {
    return TraitsOf(plan_.job(), *input.layer).side_by_side;
  });
}

uint64_t Batches::fingerprint() const {
  RandomStream hash(0);
  const std::vector<NetInput>& inputs = plan_.AnyNet(phase_).inputs;
  for (size_t i = 0; i < inputs.size() && plan_.task() != Task::kBench; ++i) {
    hash = hash.Fork(Fingerprint(plan_.job(), *inputs[i].layer, *datasets_[i]));
  }
  return hash.key();
}

void Batches::FillHeader(const Pass& pass, int64_t number, std::span<std::byte> feed) const {
  if (phase_ == kTrain)
    Put(feed, 0, plan_.rule()->NumbersAt(number / plan_.topology().worker_groups));
  const uint64_t key = random_.Fork("draws").Fork(number).key();
  for (size_t micro_batch = 0; micro_batch < pass.first_rows.size(); ++micro_batch) {
    Put(feed, CounterOffset(micro_batch),
        std::array{static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32),
                   static_cast<uint32_t>(pass.first_rows[micro_batch])});
  }
}

void Batches::Fill(const Pass& pass, const BatchPlace& place, std::span<std::byte> feed) const {
  FillHeader(pass, place.number, feed);
  // Steps that were taken at another batch size have left training elsewhere in the stream.
  const RunFactsProto& run = plan_.job().proto().facts();
  const int64_t shift =
      phase_ == kTrain ? run.samples_before() - run.batch_start() * run.samples_per_step() : 0;
  const auto first_position = [&](const Feed& part) {
    return place.positions.first + pass.first_rows[part.micro_batch];
  };
  std::map<std::pair<int, int>, std::vector<const Feed*>> by_micro_batch_and_input;
  for (const Feed& part : pass.net->feeds) {
    const MicroBatch& micro_batch = pass.net->micro_batches[part.micro_batch];
    if (micro_batch.worker != pass.part) continue;
    if (part.field != Feed::kRealRows) {
      by_micro_batch_and_input[{part.micro_batch, part.input}].push_back(&part);
      continue;
    }
    for (int64_t row = 0; row < micro_batch.rows; ++row) {
      Put(feed, part.offset + row * sizeof(float),
          first_position(part) + row < place.positions.end ? 1.0F : 0.0F);
    }
  }
  for (const auto& entry : by_micro_batch_and_input) {
    const Feed& any = *entry.second.front();
    const int64_t rows = pass.net->micro_batches[any.micro_batch].rows;
    const auto is_weight = [](const Feed* part) { return part->field == kWeightField; };
    const Range averaged = AveragedWith(place.positions);
    const float scale = std::ranges::any_of(entry.second, is_weight) && plan_.task() != Task::kBench
                            ? WeightScale(any.input, {shift + averaged.first, shift + averaged.end})
                            : 1;
    ForEachInParallel(rows, datasets_[any.input]->threads(), [&](int64_t row) {
      FillRow(pass.net->inputs[any.input], entry.second, shift + first_position(any) + row, row,
              rows, scale, feed);
    });
  }
}

Range Batches::AveragedWith(Range batch) const {
  if (phase_ == kTrain) return batch;
  const int64_t count = EvaluationSteps(plan_.job(), phase_).value_or(0) * plan_.BatchSize(phase_);
  if (count == 0) return {0, size()};
  const int64_t first = batch.first / count * count;
  return {first, first + count};
}

float Batches::WeightScale(int input, Range positions) const {
  KnownScale& known = scales_[input];
  const std::lock_guard lock(known.mutex);
  if (known.positions == positions) return known.scale;
  const Dataset& dataset = *datasets_[input];
  const RecordField& field = FieldOf({kWeightField}, dataset);
  RecordBuffer record;
  record.Want(field);
  double sum = 0;
  for (int64_t position = positions.first; position < positions.end; ++position) {
    dataset.ReadRecord(orders_[input].RecordAt(position), RandomAt(position), record);
    for (const float weight : record.Floats(kWeightField)) sum += weight;
  }
  known.positions = positions;
  known.scale =
      sum > 0 ? static_cast<float>(static_cast<double>(positions.size() * field.size) / sum) : 1;
  return known.scale;
}

std::optional<RandomStream> Batches::RandomAt(int64_t position) const {
  return phase_ == kTrain ? std::optional(augment_.Fork(position)) : std::nullopt;
}

void Batches::FillRow(const NetInput& input, const std::vector<const Feed*>& parts,
                      int64_t position, int64_t row, int64_t rows, float weight_scale,
                      std::span<std::byte> feed) const {
  const Dataset& dataset = *datasets_[parts.front()->input];
  const int64_t index = orders_[parts.front()->input].RecordAt(position);
  RecordBuffer record;
  for (const Feed* part : parts) {
    const RecordField& field = FieldOf(*part, dataset);
    const bool in_place = !part->columns && field.dtype == part->dtype;
    record.Want(field, in_place ? RowOf(feed, *part, row, field.size) : nullptr);
  }
  dataset.ReadRecord(index, RandomAt(position), record);
  for (float& weight : record.Floats(kWeightField)) weight *= weight_scale;
  CheckRecord(dataset, index, record, input.classes, input.index_limit);
  for (const Feed* part : parts) {
    const RecordField& field = FieldOf(*part, dataset);
    if (field.dtype == DType::kInt32) {
      PutField(*part, row, rows, record.Integers(field.name), feed);
    } else {
      PutField(*part, row, rows, record.Floats(field.name), feed);
    }
  }
}

void PutRecord(const Feed& part, int64_t row, int64_t rows, std::span<const float> record,
               std::span<std::byte> feed) {
  PutField(part, row, rows, record, feed);
}

std::unique_ptr<Dataset> OpenInput(const Job& job, const NetInput& input, Phase phase) {
  return OpenDataset(job, *input.layer, input.classes, phase, input.index_limit);
}

StatisticReader FileStatistics(const Job& job) {
  return [&job](const LayerProto& layer, const std::string& field) {
    return field == "mean_file" ? ReadMeanFile(job, layer) : ReadStdFile(job, layer);
  };
}

}  // namespace lionet
