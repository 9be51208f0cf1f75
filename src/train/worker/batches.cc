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
#include "job/losses.h"
#include "job/phases.h"
#include "net/batch_feeds.h"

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
    AddField({kWeightField, DType::kFloat32, is_text ? input.record_size : 1});
    AddField({kLabelField, DType::kInt32,
              is_text ? input.record_size : LabelSize(input.layer->store_conf())});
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

bool IsTotal(const Feed& part) {
  return part.field == kWeightScaleFeed || part.field == kLabelScaleFeed ||
         part.field == kClassSharesFeed;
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
      totals_(plan.AnyNet(phase).inputs.size()) {
  for (const NetInput& input : plan.AnyNet(phase).inputs) {
    if (plan.task() == Task::kBench) {
      datasets_.push_back(std::make_unique<RandomDataset>(input, random_));
    } else {
      datasets_.push_back(OpenInput(plan.job(), input, phase));
    }
    // All inputs draw from one stream, so that files of the same length stay in step.
    orders_.emplace_back(datasets_.back()->size(), Shuffles(*input.layer, phase),
                         input.layer->store_conf().random_skip(), random_.Fork("order"));
    std::optional<augment::Augmenter>& augmenter = augmenters_.emplace_back();
    if (phase == kTrain && plan.task() == Task::kTrain &&
        augment::ChangesImages(input.layer->augment_conf())) {
      augmenter.emplace(*input.layer, *datasets_.back(), random_.Fork("changes"));
    }
  }
}

// Copying records takes few threads, and augmenting them up to three times as many.
int Batches::ThreadsForGpu() const {
  const auto reads_side_by_side = [&](const NetInput& input) {
    return TraitsOf(plan_.job(), *input.layer).side_by_side;
  };
  if (!std::ranges::all_of(plan_.AnyNet(phase_).inputs, reads_side_by_side)) return 1;
  const bool augments = std::ranges::any_of(augmenters_, [](auto& one) { return one.has_value(); });
  return std::min(FeedingThreads() * (augments ? 3 : 1), UsableThreads());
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
  const Range batch{shift + place.positions.first, shift + place.positions.end};
  std::map<std::pair<int, int>, Rows> by_micro_batch_and_input;
  for (const Feed& part : pass.net->feeds) {
    const MicroBatch& micro_batch = pass.net->micro_batches[part.micro_batch];
    if (micro_batch.worker != pass.part) continue;
    const Rows blank{part.input, batch, pass.first_rows[part.micro_batch], micro_batch.rows};
    if (part.field == Feed::kRealRows) {
      for (int64_t row = 0; row < blank.count; ++row)
        Put(feed, part.offset + row * sizeof(float),
            blank.first + row < batch.size() ? 1.0F : 0.0F);
      continue;
    }
    Rows& rows =
        by_micro_batch_and_input.try_emplace({part.micro_batch, part.input}, blank).first->second;
    if (part.field == kMixShareFeed) {
      rows.mix_share = &part;
    } else {
      (IsTotal(part) ? rows.totals : rows.fields).push_back(&part);
    }
  }
  for (const auto& entry : by_micro_batch_and_input) {
    const Rows& rows = entry.second;
    ForEachInParallel(rows.count, datasets_[rows.input]->threads(),
                      [&](int64_t row) { FillRow(rows, row, feed); });
    if (!rows.totals.empty()) FillTotals(rows, feed);
    if (phase_ == kTrain && MixesRecords(*pass.net->inputs[rows.input].layer))
      FillMixed(rows, place.number, feed);
  }
}

void Batches::Read(int input, int64_t position, const RecordBuffer& record) const {
  const NetInput& limits = plan_.AnyNet(phase_).inputs[input];
  const Dataset& dataset = *datasets_[input];
  const int64_t index = orders_[input].RecordAt(position);
  dataset.ReadRecord(
      index, phase_ == kTrain ? std::optional(augment_.Fork(position)) : std::nullopt, record);
  CheckRecord(dataset, index, record, limits.classes, limits.index_limit,
              IgnoresLabels(limits.layer->store_conf()));
  if (const auto& augmenter = augmenters_[input]) augmenter->Apply(position, index, record);
}

RecordBuffer Batches::FillRow(const Rows& rows, int64_t row, std::span<std::byte> feed) const {
  const Dataset& dataset = *datasets_[rows.input];
  RecordBuffer record;
  for (const Feed* part : rows.fields) {
    const RecordField& field = FieldOf(*part, dataset);
    const bool in_place =
        row >= 0 && !part->of_partner && !part->columns && field.dtype == part->dtype;
    record.Want(field, in_place ? RowOf(feed, *part, row, field.size) : nullptr);
  }
  const int64_t in_batch = rows.first + row;
  Read(rows.input, in_batch < 0 ? rows.batch.end - 1 : rows.batch.first + in_batch, record);
  for (const Feed* part : rows.fields) {
    const int64_t to = part->of_partner ? row + 1 : row;
    if (to < 0 || to >= rows.count) continue;
    const RecordField& field = FieldOf(*part, dataset);
    if (field.dtype == DType::kInt32) {
      PutField(*part, to, rows.count, record.Integers(field.name), feed);
    } else {
      PutField(*part, to, rows.count, record.Floats(field.name), feed);
    }
  }
  return record;
}

void Batches::FillMixed(const Rows& rows, int64_t number, std::span<std::byte> feed) const {
  const augment::Mix mix(*plan_.AnyNet(phase_).inputs[rows.input].layer,
                         random_.Fork("mix").Fork(number));
  if (rows.mix_share != nullptr) Put(feed, rows.mix_share->offset, mix.label_share());
  const RecordBuffer before = FillRow(rows, -1, feed);
  for (const Feed* part : rows.fields) {
    if (part->of_partner || part->columns) continue;
    if (part->field == kValuesField && part->dtype == DType::kFloat32) {
      const std::span<const float> partner = before.Floats(kValuesField);
      mix.MixValues({reinterpret_cast<float*>(&feed[part->offset]), rows.count * partner.size()},
                    partner, datasets_[rows.input]->threads());
    } else if (part->field == kLabelField) {
      const std::span<const int32_t> partner = before.Integers(kLabelField);
      mix.MixLabels({reinterpret_cast<int32_t*>(&feed[part->offset]), rows.count * partner.size()},
                    partner);
    }
  }
}

// Mixing only moves labels round the batch, so it leaves their totals as they are.
void Batches::FillTotals(const Rows& rows, std::span<std::byte> feed) const {
  KnownTotals& known = totals_[rows.input];
  const std::lock_guard lock(known.mutex);
  if (const Range positions = AveragedWith(rows.batch); known.positions != positions) {
    const Dataset& dataset = *datasets_[rows.input];
    const auto needs_labels = [](const Feed* part) { return part->field != kWeightScaleFeed; };
    const bool by_labels = std::ranges::any_of(rows.totals, needs_labels);
    // Masks that are all in this feed need not be decoded again.
    const NetInput& input = plan_.AnyNet(phase_).inputs[rows.input];
    const bool at_hand =
        HasMasks(input.layer->store_conf()) && phase_ == kTrain && rows.count == rows.batch.size();
    const auto read = [&](int64_t position, const RecordBuffer& record) {
      if (!at_hand) return Read(rows.input, position, record);
      for (const Feed* part : rows.fields) {
        if (part->of_partner) continue;
        const auto copy = [&](auto field) {
          const int64_t row = position - rows.batch.first;
          if (field.empty()) return;
          std::memcpy(field.data(), RowOf(feed, *part, row, std::ssize(field)), field.size_bytes());
        };
        part->dtype == DType::kInt32 ? copy(record.Integers(part->field))
                                     : copy(record.Floats(part->field));
      }
    };
    known.totals = AddUpLabels({.weights = dataset.FindField(kWeightField),
                                .labels = by_labels ? &FieldOf({kLabelField}, dataset) : nullptr,
                                .classes = input.classes,
                                .threads = dataset.threads(),
                                .read = read},
                               positions);
    known.positions = positions;
  }
  for (const Feed* part : rows.totals) {
    if (part->field == kWeightScaleFeed) Put(feed, part->offset, known.totals.weight_scale);
    if (part->field == kLabelScaleFeed) Put(feed, part->offset, known.totals.label_scale);
    if (part->field != kClassSharesFeed) continue;
    std::vector<float> shares = known.totals.class_shares;
    shares.resize(part->columns->steps);
    std::memcpy(&feed[part->offset], shares.data(), shares.size() * sizeof(float));
  }
}

Range Batches::AveragedWith(Range batch) const {
  if (phase_ == kTrain) return batch;
  const int64_t count = EvaluationSteps(plan_.job(), phase_).value_or(0) * plan_.BatchSize(phase_);
  if (count == 0) return {0, size()};
  const int64_t first = batch.first / count * count;
  return {first, first + count};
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
