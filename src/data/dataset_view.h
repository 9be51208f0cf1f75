// A data set that shows another's records: some of them, in another order, or slightly changed.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lionet/reader.h"

namespace lionet {

class DatasetView : public Dataset {
 public:
  explicit DatasetView(std::unique_ptr<Dataset> whole) : whole_(std::move(whole)) {
    for (const RecordField& field : whole_->fields()) AddField(field);
  }

  int64_t size() const override { return whole_->size(); }
  void ReadRecord(int64_t index, std::optional<RandomStream> random,
                  const RecordBuffer& record) const override {
    whole_->ReadRecord(At(index), random, record);
  }
  std::string Where(int64_t index) const override { return whole_->Where(At(index)); }
  SplitKey SplitKeyOf(int64_t index) const override { return whole_->SplitKeyOf(At(index)); }
  std::vector<Cells> ReadCells(std::span<const int64_t> indices) const override {
    std::vector<int64_t> places;
    for (const int64_t index : indices) places.push_back(At(index));
    return whole_->ReadCells(places);
  }
  int threads() const override { return whole_->threads(); }
  int64_t overlap() const override { return whole_->overlap(); }
  bool streams() const override { return whole_->streams(); }
  uint64_t Fingerprint() const override { return whole_->Fingerprint(); }

 private:
  // A record's place in the whole.
  virtual int64_t At(int64_t index) const { return index; }

  std::unique_ptr<Dataset> whole_;
};

}  // namespace lionet
