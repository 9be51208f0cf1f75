#include "data/hold_out.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "base/range.h"
#include "base/text.h"

namespace lionet {
namespace {

class Subset final : public Dataset {
 public:
  Subset(std::unique_ptr<Dataset> whole, std::function<int64_t(int64_t)> record_at, Range positions)
      : whole_(std::move(whole)), record_at_(std::move(record_at)), positions_(positions) {}

  int64_t size() const override { return positions_.size(); }
  void Read(int64_t index, std::span<float> values) const override {
    whole_->Read(At(index), values);
  }
  void ReadAugmented(int64_t index, RandomStream random, std::span<float> values) const override {
    whole_->ReadAugmented(At(index), random, values);
  }
  void ReadTargets(int64_t index, std::span<float> targets) const override {
    whole_->ReadTargets(At(index), targets);
  }
  bool has_labels() const override { return whole_->has_labels(); }
  int32_t Label(int64_t index) const override { return whole_->Label(At(index)); }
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

}  // namespace lionet
