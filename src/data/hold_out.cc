#include "data/hold_out.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset_view.h"
#include "data/sample_order.h"

namespace lionet {
namespace {

class Selection final : public DatasetView {
 public:
  Selection(std::unique_ptr<Dataset> whole, std::function<int64_t(int64_t)> record_at,
            Range positions, bool is_test_part)
      : DatasetView(std::move(whole)),
        record_at_(std::move(record_at)),
        positions_(positions),
        is_test_part_(is_test_part) {}

  int64_t size() const override { return positions_.size(); }
  // The parts for validation and for tests differ, though they may be of one size.
  uint64_t Fingerprint() const override {
    const uint64_t whole = DatasetView::Fingerprint();
    return whole != 0 && is_test_part_ ? RandomStream(whole).Fork("test").key() : whole;
  }

 private:
  int64_t At(int64_t index) const override { return record_at_(positions_.first + index); }

  std::function<int64_t(int64_t)> record_at_;
  Range positions_;
  bool is_test_part_;
};

std::function<int64_t(int64_t)> LookUpIn(std::vector<int64_t> records) {
  return [shared = std::make_shared<std::vector<int64_t>>(std::move(records))](int64_t position) {
    return (*shared)[static_cast<size_t>(position)];
  };
}

Error Changed(const StoreProto& store) {
  return BadInput("{}: the data has changed since the job began", store.path());
}

SplitParts RecordedParts(const StoreProto& store, int64_t size) {
  const std::string& deflated = store.facts().split().parts();
  SplitParts parts(static_cast<size_t>(size));
  uLongf length = parts.size();
  if (uncompress(reinterpret_cast<Bytef*>(parts.data()), &length,
                 reinterpret_cast<const Bytef*>(deflated.data()), deflated.size()) != Z_OK ||
      length != parts.size() || std::ranges::max(parts) > SplitPart::kUnused ||
      std::ranges::count(parts, SplitPart::kTraining) == 0 ||
      std::ranges::count(parts, SplitPart::kValidation) == 0) {
    throw Changed(store);
  }
  return parts;
}

}  // namespace

HeldCounts::HeldCounts(const StoreProto& store, int64_t size) {
  // Of a few documents, one is held out however small the fraction.
  const int64_t least = store.packed() && size > 1 ? 1 : 0;
  const auto count = [&](double fraction) {
    return std::max<int64_t>(least, std::llround(fraction * static_cast<double>(size)));
  };
  validation = count(store.hold_out());
  test = store.test_hold_out() > 0 ? count(store.test_hold_out()) : 0;
  const bool lacks_test = store.test_hold_out() > 0 && test == 0;
  if (validation > 0 && !lacks_test && validation + test < size) return;
  const std::string further =
      store.test_hold_out() > 0 ? fmt::format(" test_hold_out: {:g}", store.test_hold_out()) : "";
  throw BadInput("{}: of its {}, `hold_out: {:g}{}` leaves none to {}", store.path(),
                 Counted(size, "record"), store.hold_out(), further,
                 validation + test < size ? "evaluate" : "train on");
}

HoldOut::HoldOut(int64_t size, HeldCounts counts, RandomStream random)
    : size_(size),
      record_at_(std::bind_front(&SampleOrder::RecordAt, SampleOrder(size, true, 0, random))),
      validation_{0, counts.validation},
      test_{validation_.end, validation_.end + counts.test},
      training_{test_.end, size} {}

HoldOut::HoldOut(int64_t size, const std::vector<int64_t>& held, RandomStream random)
    : size_(size), validation_{0, std::ssize(held)}, training_{validation_.end, size} {
  std::vector<int64_t> records = held;
  const SampleOrder order(size, true, 0, random);
  for (int64_t position = 0; position < size; ++position) {
    const int64_t record = order.RecordAt(position);
    if (!std::ranges::binary_search(held, record)) records.push_back(record);
  }
  record_at_ = LookUpIn(std::move(records));
}

// Each part is in a random order, so that its first batches stand for all of it.
HoldOut::HoldOut(const SplitParts& parts, double share, RandomStream random)
    : size_(std::ssize(parts)) {
  const auto run_of = [&](SplitPart part, int64_t first) {
    return Range{first, first + std::ranges::count(parts, part)};
  };
  training_ = run_of(SplitPart::kTraining, 0);
  validation_ = run_of(SplitPart::kValidation, training_.end);
  test_ = run_of(SplitPart::kTest, validation_.end);
  std::array next = {training_.first, validation_.first, test_.first, test_.end};  // By SplitPart.
  std::vector<int64_t> records(parts.size());
  const SampleOrder order(size_, true, 0, random);
  for (int64_t position = 0; position < size_; ++position) {
    const int64_t record = order.RecordAt(position);
    records[next.at(static_cast<size_t>(parts[record]))++] = record;
  }
  record_at_ = LookUpIn(std::move(records));
  const int64_t read = std::llround(share * static_cast<double>(validation_.size()));
  validation_.end = validation_.first + std::clamp<int64_t>(read, 1, validation_.size());
}

Range HoldOut::PositionsOf(Phase phase) const {
  if (phase == kTrain) return training_;
  return phase == kTest && test_.size() > 0 ? test_ : validation_;
}

SplitParts HoldOut::parts() const {
  SplitParts parts(static_cast<size_t>(size_), SplitPart::kUnused);
  for (const auto& [part, positions] : {std::pair(SplitPart::kTraining, training_),
                                        {SplitPart::kValidation, validation_},
                                        {SplitPart::kTest, test_}}) {
    for (int64_t at = positions.first; at < positions.end; ++at) parts[record_at_(at)] = part;
  }
  return parts;
}

std::vector<bool> HoldOut::ReadIn(Phase phase) const {
  std::vector<bool> read(static_cast<size_t>(size_));
  const Range positions = PositionsOf(phase);
  for (int64_t at = positions.first; at < positions.end; ++at) read[record_at_(at)] = true;
  return read;
}

std::unique_ptr<Dataset> HoldOut::Subset(std::unique_ptr<Dataset> whole, Phase phase) const {
  const Range positions = PositionsOf(phase);
  return std::make_unique<Selection>(std::move(whole), record_at_, positions, positions == test_);
}

RandomStream SplitStream(const Job& job, const SplitFactsProto& pinned) {
  return RandomStream(pinned.has_seed() ? pinned.seed() : job.proto().seed()).Fork("hold_out");
}

HoldOut SplitOf(const Job& job, const StoreProto& store, int64_t size) {
  const SplitFactsProto& pinned = store.facts().split();
  const RandomStream random = SplitStream(job, pinned);
  if (pinned.has_parts()) {
    const double share = pinned.hold_out() > 0 ? store.hold_out() / pinned.hold_out() : 1;
    return {RecordedParts(store, size), share, random};
  }
  if (!pinned.has_records() || pinned.held_index().empty()) {
    return {size, HeldCounts(store, size), random};
  }
  if (pinned.records() + pinned.held_index_size() != size) throw Changed(store);
  return {size, std::vector<int64_t>(pinned.held_index().begin(), pinned.held_index().end()),
          random};
}

void RecordParts(const SplitParts& parts, float hold_out, SplitFactsProto& split) {
  uLongf length = compressBound(parts.size());
  std::string deflated(length, '\0');
  if (compress(reinterpret_cast<Bytef*>(deflated.data()), &length,
               reinterpret_cast<const Bytef*>(parts.data()), parts.size()) != Z_OK) {
    throw std::bad_alloc();
  }
  split.set_parts(deflated.substr(0, length));
  split.set_hold_out(hold_out);
}

}  // namespace lionet
