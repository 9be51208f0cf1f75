// A table whose rows follow each other in time, as windows. A record's values are `window` rows,
// as [features, window], and its targets are `target_column` in the next `horizon` rows, as
// [targets, horizon]. No window runs from one series into another.
#pragma once

#include <string>
#include <vector>

#include "base/range.h"
#include "data/table/table.h"

namespace lionet {

class Series final : public Dataset {
 public:
  // `notes` gets what was left out or filled in. New data has windows up to its last row.
  explicit Series(const ReaderRequest& request, std::vector<std::string>* notes = nullptr);

  int64_t size() const override { return std::ssize(starts_); }
  void ReadRecord(int64_t index, std::optional<RandomStream> random,
                  const RecordBuffer& record) const override;
  // The first row that is forecast or, without targets, the window's last.
  std::string Where(int64_t index) const override { return table_.Where(NamingRow(index)); }
  bool streams() const override { return steps_.on_disk(); }
  SplitKey SplitKeyOf(int64_t index) const override;
  std::vector<Cells> ReadCells(std::span<const int64_t> indices) const override;

  // The lines that these records read, in any order.
  std::vector<int64_t> LinesOf(const std::vector<bool>& records) const;
  // A note on how well repeating the last value does on the records that are held out, or "".
  std::string Baseline(const std::vector<bool>& trains) const;

 private:
  // Rows in the order of their series, and then of time. A position counts in that order.
  void SortRows();
  void AddSeries(Range positions, bool is_new_data);
  void StoreSteps(Range positions, std::vector<int64_t>& gaps, std::vector<int64_t>& unanswered);
  std::vector<std::string> Notes() const;

  int64_t NamingRow(int64_t index) const {
    return rows_[starts_[index] + window_ - (horizon_ > 0 ? 0 : 1)];
  }
  // Valid until the next call: `count` rows, each of features, targets and a weight.
  std::span<const float> Steps(int64_t position, int64_t count) const;

  const StoreProto store_;
  Table table_;
  int64_t features_;
  int64_t targets_;  // Of one row.
  int64_t window_;
  int64_t horizon_;  // 0 without targets.

  std::vector<int64_t> rows_;  // By position.
  std::vector<double> times_;  // Likewise. Without a column of them, the share of its series.
  StoredBytes steps_;
  std::vector<int64_t> starts_;  // The position of each window.

  int64_t series_ = 0;
  int64_t short_series_ = 0;
  int64_t left_out_ = 0;  // Windows.
};

}  // namespace lionet
