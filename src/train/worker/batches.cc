#include "train/worker/batches.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/cores.h"
#include "data/dataset.h"
#include "data/parallel.h"
#include "job/phases.h"

namespace lionet {
namespace {

// Normal values, and uniform indices and labels, for timing without files.
class RandomDataset final : public Dataset {
 public:
  RandomDataset(const NetInput& input, RandomStream random) : input_(input), random_(random) {}

  int64_t size() const override { return int64_t{1} << 30; }
  int threads() const override { return UsableThreads(); }
  void Read(int64_t index, std::span<float> values) const override {
    const RandomStream record = random_.Fork(index);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = input_.index_limit > 0 ? static_cast<float>(record.Bits(i) % input_.index_limit)
                                         : record.Normal(i);
    }
  }
  void ReadTargets(int64_t index, std::span<float> targets) const override {
    const RandomStream record = random_.Fork("targets").Fork(index);
    for (size_t i = 0; i < targets.size(); ++i) targets[i] = record.Uniform(i);
  }
  bool has_labels() const override { return true; }
  int32_t Label(int64_t index) const override {
    return static_cast<int32_t>(random_.Bits(index) % input_.classes);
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

// Fills one row of an int32 [steps, rows] with what `at` says of each time step.
template <typename At>
void PutSteps(std::span<std::byte> feed, const Feed& part, int64_t row, int64_t rows,
              const At& at) {
  for (int64_t step = 0; step < part.columns.steps; ++step) {
    Put<int32_t>(feed, part.offset + (step * rows + row) * sizeof(int32_t), at(step));
  }
}

// One row of a float [rows, size].
std::span<float> FloatRow(std::span<std::byte> feed, const Feed& part, int64_t row, int64_t size) {
  return {reinterpret_cast<float*>(&feed[part.offset]) + row * size, static_cast<size_t>(size)};
}

}  // namespace

Batches::Batches(const TrainingPlan& plan, Phase phase)
    : plan_(plan),
      phase_(phase),
      random_(RandomStream(plan.job().proto().seed()).Fork(Phase_Name(phase))),
      augment_(random_.Fork("augment")) {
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
    return IsStoreInput(*input.layer) && ReadsSideBySide(plan_.job(), *input.layer);
  });
}

uint64_t Batches::fingerprint() const {
  RandomStream hash(0);
  const std::vector<NetInput>& inputs = plan_.AnyNet(phase_).inputs;
  for (size_t i = 0; i < inputs.size() && plan_.task() != Task::kBench; ++i) {
    hash = hash.Fork(Fingerprint(*datasets_[i], inputs[i].record_size, *inputs[i].layer));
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
  for (const Feed& part : pass.net->feeds) {
    const MicroBatch& micro_batch = pass.net->micro_batches[part.micro_batch];
    if (micro_batch.worker != pass.part) continue;
    const int64_t first = place.positions.first + pass.first_rows[part.micro_batch];
    if (part.kind == Feed::Kind::kWeights) {
      for (int64_t row = 0; row < micro_batch.rows; ++row) {
        Put(feed, part.offset + row * sizeof(float),
            first + row < place.positions.end ? 1.0F : 0.0F);
      }
      continue;
    }
    const int threads = part.kind == Feed::Kind::kRecords ? datasets_[part.input]->threads() : 1;
    ForEachInParallel(micro_batch.rows, threads, [&](int64_t row) {
      FillRow(pass.net->inputs[part.input], part, shift + first + row, row, micro_batch.rows, feed);
    });
  }
}

void Batches::FillRow(const NetInput& input, const Feed& part, int64_t position, int64_t row,
                      int64_t rows, std::span<std::byte> feed) const {
  const Dataset& dataset = *datasets_[part.input];
  const int64_t record = orders_[part.input].RecordAt(position);
  if (part.kind == Feed::Kind::kLabels) {
    const int32_t label = CheckedLabel(dataset, record, input.classes);
    PutSteps(feed, part, row, rows, [&](int64_t) { return label; });
  } else if (part.kind == Feed::Kind::kTargets) {
    dataset.ReadTargets(record, FloatRow(feed, part, row, input.target_size));
  } else if (part.kind == Feed::Kind::kIndices) {
    thread_local std::vector<float> values;
    values.resize(static_cast<size_t>(input.record_size));
    dataset.Read(record, values);
    if (dataset.streams() && input.index_limit > 0) {
      CheckIndices(dataset, record, values, input.index_limit);
    }
    PutRecord(part, row, rows, values, feed);
  } else if (phase_ == kTrain) {
    dataset.ReadAugmented(record, augment_.Fork(position),
                          FloatRow(feed, part, row, input.record_size));
  } else {
    dataset.Read(record, FloatRow(feed, part, row, input.record_size));
  }
}

void PutRecord(const Feed& part, int64_t row, int64_t rows, std::span<const float> record,
               std::span<std::byte> feed) {
  if (part.kind == Feed::Kind::kRecords) {
    std::ranges::copy(record, FloatRow(feed, part, row, std::ssize(record)).begin());
    return;
  }
  PutSteps(feed, part, row, rows, [&](int64_t step) {
    const std::optional<int64_t> column = part.columns.At(step);
    return column ? static_cast<int32_t>(record[*column]) : -1;
  });
}

std::unique_ptr<Dataset> OpenInput(const Job& job, const NetInput& input, Phase phase) {
  const LayerProto& layer = *input.layer;
  if (IsTextInput(layer)) return OpenText(job, layer, phase, input.index_limit);
  std::unique_ptr<Dataset> dataset = OpenDataset(job, layer, input.classes, phase);
  if (input.index_limit == 0 || dataset->streams()) return dataset;
  std::vector<float> values(static_cast<size_t>(input.record_size));
  for (int64_t index = 0; index < dataset->size(); ++index) {
    dataset->Read(index, values);
    CheckIndices(*dataset, index, values, input.index_limit);
  }
  return dataset;
}

StatisticReader FileStatistics(const Job& job) {
  return [&job](const LayerProto& layer, const std::string& field) {
    return field == "mean_file" ? ReadMeanFile(job, layer) : ReadStdFile(job, layer);
  };
}

}  // namespace lionet
