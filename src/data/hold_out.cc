#include "data/hold_out.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "base/range.h"
#include "base/text.h"
#include "data/sample_order.h"

namespace lionet {
namespace {

class Subset final : public Dataset {
 public:
  Subset(std::unique_ptr<Dataset> whole, std::function<int64_t(int64_t)> record_at, Range positions)
      : whole_(std::move(whole)), record_at_(std::move(record_at)), positions_(positions) {
    for (const RecordField& field : whole_->fields()) AddField(field);
  }

  int64_t size() const override { return positions_.size(); }
  void ReadRecord(int64_t index, std::optional<RandomStream> random,
                  const RecordBuffer& record) const override {
    whole_->ReadRecord(At(index), random, record);
  }
  std::string Where(int64_t index) const override { return whole_->Where(At(index)); }
  int threads() const override { return whole_->threads(); }
  bool streams() const override { return whole_->streams(); }
  uint64_t Fingerprint() const override { return whole_->Fingerprint(); }

 private:
  int64_t At(int64_t index) const { return record_at_(positions_.first + index); }

  std::unique_ptr<Dataset> whole_;
  std::function<int64_t(int64_t)> record_at_;
  Range positions_;
};

}  // namespace

HoldOut::HoldOut(const std::string& name, int64_t size, double fraction, RandomStream random)
    : size_(size),
      held_(std::llround(fraction * static_cast<double>(size))),
      record_at_(std::bind_front(&SampleOrder::RecordAt, SampleOrder(size, true, 0, random))) {
  if (held_ > 0 && held_ < size_) return;
  throw BadInput("{}: of its {}, `hold_out: {:g}` leaves none to {}", name, Counted(size, "record"),
                 fraction, held_ > 0 ? "train on" : "evaluate");
}

HoldOut::HoldOut(int64_t size, const std::vector<int64_t>& held, RandomStream random)
    : size_(size), held_(std::ssize(held)) {
  auto records = std::make_shared<std::vector<int64_t>>(held);
  const SampleOrder order(size, true, 0, random);
  for (int64_t position = 0; position < size; ++position) {
    const int64_t record = order.RecordAt(position);
    if (!std::ranges::binary_search(held, record)) records->push_back(record);
  }
  record_at_ = [records](int64_t position) { return (*records)[static_cast<size_t>(position)]; };
}

std::vector<bool> HoldOut::HeldRecords() const {
  std::vector<bool> held(static_cast<size_t>(size_));
  for (int64_t i = 0; i < held_; ++i) held[static_cast<size_t>(record_at_(i))] = true;
  return held;
}

std::unique_ptr<Dataset> HoldOut::Part(std::unique_ptr<Dataset> whole, bool held) const {
  return std::make_unique<Subset>(std::move(whole), record_at_,
                                  held ? Range{0, held_} : Range{held_, size_});
}

RandomStream SplitStream(const Job& job, const SplitFactsProto& pinned) {
  return RandomStream(pinned.has_seed() ? pinned.seed() : job.proto().seed()).Fork("hold_out");
}

HoldOut SplitOf(const Job& job, const StoreProto& store, int64_t size) {
  const SplitFactsProto& pinned = store.facts().split();
  const RandomStream random = SplitStream(job, pinned);
  if (!pinned.has_records() || pinned.held_index().empty()) {
    // Of a few documents, one is held out however small the fraction.
    const double least = store.packed() && size > 1 ? 1.0 / static_cast<double>(size) : 0;
    return {store.path(), size, std::max<double>(store.hold_out(), least), random};
  }
  if (pinned.records() + pinned.held_index_size() != size) {
    throw BadInput("{}: the data has changed since the job began", store.path());
  }
  return {size, {pinned.held_index().begin(), pinned.held_index().end()}, random};
}

}  // namespace lionet
