#include "data/table/series.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "base/fail.h"
#include "base/text.h"
#include "data/split.h"
#include "job/columns.h"

namespace lionet {
namespace {

// What stands for a missing number at the start of a series, or always under `fill_value`.
std::vector<float> Fillings(const StoreProto& store) {
  std::vector<float> fillings;
  for (const ColumnFactsProto& column : store.facts().feature()) {
    const double number = store.has_fill_value() ? store.fill_value() : column.mean();
    fillings.insert(fillings.end(), ValueCount(column),
                    static_cast<float>((number - column.offset()) / column.scale()));
  }
  return fillings;
}

}  // namespace

Series::Series(const ReaderRequest& request, std::vector<std::string>* notes)
    : store_(request.layer.store_conf()),
      table_(request, false, notes),
      features_(ValueCount(store_.facts())),
      targets_(request.labelled ? store_.target_column_size() : 0),
      window_(store_.window()),
      horizon_(targets_ > 0 ? store_.horizon() : 0) {
  AddField({kValuesField, DType::kFloat32, features_ * window_});
  if (targets_ > 0) AddField({kTargetsField, DType::kFloat32, targets_ * horizon_});
  if (table_.FindField(kWeightField) != nullptr) AddField({kWeightField, DType::kFloat32});
  SortRows();
  int64_t longest = 0;
  for (Range run; run.end < table_.size(); run.first = run.end) {
    const uint64_t series = table_.KeysOf(rows_[run.first]).series;
    while (run.end < table_.size() && table_.KeysOf(rows_[run.end]).series == series) ++run.end;
    AddSeries(run, request.predicting);
    longest = std::max(longest, run.size());
  }
  if (starts_.empty()) {
    throw BadInput("{}: a window{} takes {} rows, and {}", request.path.string(),
                   horizon_ > 0 ? " with its horizon" : "", window_ + horizon_,
                   left_out_ > 0 ? "each has a missing value"
                                 : fmt::format("the longest series has {}", longest));
  }
  if (notes == nullptr) return;
  for (const std::string& note : Notes()) notes->push_back(request.path.string() + ": " + note);
}

void Series::SortRows() {
  std::unordered_map<uint64_t, int64_t> first_rows;  // Series keep the order in which they appear.
  std::vector<std::pair<int64_t, double>> places;
  for (int64_t row = 0; row < table_.size(); ++row) {
    const Table::Keys keys = table_.KeysOf(row);
    places.emplace_back(first_rows.try_emplace(keys.series, row).first->second, keys.time);
  }
  rows_.resize(places.size());
  std::iota(rows_.begin(), rows_.end(), 0);
  std::ranges::stable_sort(rows_, {}, [&](int64_t row) { return places[row]; });
}

void Series::AddSeries(Range positions, bool is_new_data) {
  for (int64_t at = positions.first; at < positions.end; ++at) {
    const Table::Keys keys = table_.KeysOf(rows_[at]);
    const double share =
        static_cast<double>(at - positions.first) / static_cast<double>(positions.size());
    times_.push_back(table_.has_times() ? keys.time : share);
    if (at == positions.first) continue;
    if (times_[at] == times_[at - 1]) {
      throw BadInput("{}: it has the time of line {}. {}", table_.Where(rows_[at]),
                     table_.Line(rows_[at - 1]),
                     store_.has_series_column()
                         ? "Give a series one row for each time."
                         : "Keep one row for each time or, if the file has several series, name "
                           "the column that tells them apart as series_column.");
    }
    if (keys.group != table_.KeysOf(rows_[at - 1]).group) {
      throw BadInput("{}: its group differs from that of line {}, which is of the same series",
                     table_.Where(rows_[at]), table_.Line(rows_[at - 1]));
    }
  }
  // How many of the series' first rows have a missing feature, and a missing target.
  std::vector<int64_t> gaps = {0};
  std::vector<int64_t> unanswered = {0};
  StoreSteps(positions, gaps, unanswered);
  ++series_;
  const int64_t last = positions.size() - window_ - horizon_;
  short_series_ += last < 0 ? 1 : 0;
  // The last window of new data is the one that tells the future.
  const int64_t stride = store_.window_stride();
  for (int64_t start = is_new_data && last > 0 ? last % stride : 0; start <= last;
       start += stride) {
    const int64_t end = start + window_;
    if (unanswered[end + horizon_] > unanswered[end] ||
        (store_.missing() == StoreProto::kSkip && gaps[end] > gaps[start])) {
      ++left_out_;
    } else {
      starts_.push_back(positions.first + start);
    }
  }
}

// A missing number takes the last that its series had, which tells nothing of the future.
void Series::StoreSteps(Range positions, std::vector<int64_t>& gaps,
                        std::vector<int64_t>& unanswered) {
  std::vector<float> fillings = Fillings(store_);
  std::vector<float> step(static_cast<size_t>(features_ + targets_ + 1));
  const std::span answers = std::span(step).subspan(features_, targets_);
  RecordBuffer record;
  record.Want({kValuesField, DType::kFloat32, features_}, step.data());
  if (targets_ > 0) record.Want({kTargetsField, DType::kFloat32, targets_}, answers.data());
  if (const RecordField* weight = FindField(kWeightField)) record.Want(*weight, &step.back());
  for (int64_t at = positions.first; at < positions.end; ++at) {
    table_.ReadRecord(rows_[at], std::nullopt, record);
    for (size_t i = 0; i < fillings.size(); ++i) {
      if (std::isnan(step[i])) step[i] = fillings[i];
      if (!store_.has_fill_value()) fillings[i] = step[i];
    }
    const auto is_missing = [](float number) { return std::isnan(number); };
    gaps.push_back(gaps.back() + (table_.KeysOf(rows_[at]).has_gap ? 1 : 0));
    unanswered.push_back(unanswered.back() + (std::ranges::any_of(answers, is_missing) ? 1 : 0));
    steps_.Append({reinterpret_cast<const uint8_t*>(step.data()), step.size() * sizeof(float)});
  }
}

std::vector<std::string> Series::Notes() const {
  std::vector<std::string> notes = {
      fmt::format("{} of {}{}", Counted(size(), "window"), Counted(window_, "row"),
                  series_ > 1 ? fmt::format(", from {} series", series_ - short_series_) : "")};
  if (short_series_ > 0) {
    notes.push_back(
        fmt::format("left out {} series of fewer than {} rows", short_series_, window_ + horizon_));
  }
  if (left_out_ > 0) {
    notes.push_back(fmt::format("left out {} with a missing value", Counted(left_out_, "window")));
  }
  if (!table_.has_times()) return notes;
  // Months differ in length by a tenth, so only a much longer step than usual is a gap.
  std::vector<std::pair<double, int64_t>> intervals;
  for (size_t at = 1; at < rows_.size(); ++at) {
    if (table_.KeysOf(rows_[at]).series != table_.KeysOf(rows_[at - 1]).series) continue;
    intervals.emplace_back(times_[at] - times_[at - 1], table_.Line(rows_[at]));
  }
  if (intervals.empty()) return notes;
  std::ranges::sort(intervals);
  const double usual = intervals[intervals.size() / 2].first;
  const int64_t count =
      std::ranges::count_if(intervals, [&](const auto& one) { return one.first > 1.5 * usual; });
  if (count == 0) return notes;
  notes.push_back(fmt::format(
      "time has {}, the longest before line {}; windows count rows, and run across them",
      Counted(count, "gap"), intervals.back().second));
  return notes;
}

std::span<const float> Series::Steps(int64_t position, int64_t count) const {
  const auto width = static_cast<size_t>(features_ + targets_ + 1);
  const std::span bytes =
      steps_.View(position * width * sizeof(float), count * width * sizeof(float));
  return {reinterpret_cast<const float*>(bytes.data()), count * width};
}

void Series::ReadRecord(int64_t index, std::optional<RandomStream> /*random*/,
                        const RecordBuffer& record) const {
  const std::span steps = Steps(starts_[index], window_ + horizon_);
  const int64_t width = features_ + targets_ + 1;
  // [length, width] from `first` on -> [columns, length].
  const auto transpose = [&](int64_t first, int64_t length, std::span<float> to) {
    for (int64_t i = 0; i < std::ssize(to); ++i)
      to[i] = steps[first + i % length * width + i / length];
  };
  transpose(0, window_, record.Floats(kValuesField));
  transpose(window_ * width + features_, horizon_, record.Floats(kTargetsField));
  for (float& weight : record.Floats(kWeightField)) {
    weight = steps[(window_ + (horizon_ > 0 ? 1 : 0)) * width - 1];
  }
}

// A window without targets is its own answer.
SplitKey Series::SplitKeyOf(int64_t index) const {
  const int64_t start = starts_[index];
  return {table_.KeysOf(rows_[start]).group, times_[start + (horizon_ > 0 ? window_ : 0)],
          times_[start + window_ + horizon_ - 1]};
}

std::vector<Cells> Series::ReadCells(std::span<const int64_t> indices) const {
  std::vector<int64_t> rows;
  for (const int64_t index : indices) rows.push_back(NamingRow(index));
  return table_.ReadCells(rows);
}

std::vector<int64_t> Series::LinesOf(const std::vector<bool>& records) const {
  std::vector<int64_t> lines;
  int64_t next = 0;  // The first position that is not yet listed.
  for (int64_t index = 0; index < size(); ++index) {
    if (!records[index]) continue;
    for (next = std::max(next, starts_[index]); next < starts_[index] + window_ + horizon_;
         ++next) {
      lines.push_back(table_.Line(rows_[next]));
    }
  }
  return lines;
}

std::string Series::Baseline(const std::vector<bool>& trains) const {
  // Under a split by time, the windows that reach back into training's answers are not evaluated.
  double trained_until = -std::numeric_limits<double>::infinity();
  for (int64_t index = 0; index < size() && SplitKind(store_) == StoreProto::kByTime; ++index) {
    if (trains[index]) trained_until = std::max(trained_until, SplitKeyOf(index).last);
  }
  const auto in_units = [](float number, const ColumnFactsProto& column) {
    return number * column.scale() + column.offset();
  };
  const int64_t width = features_ + targets_ + 1;
  double errors = 0;
  int64_t held = 0;
  for (int64_t index = 0; index < size() && targets_ > 0; ++index) {
    if (trains[index] || SplitKeyOf(index).first <= trained_until) continue;
    const std::span steps = Steps(starts_[index] + window_ - 1, 1 + horizon_);
    for (int target = 0; target < targets_; ++target) {
      const double last = in_units(steps[target], store_.facts().feature(target));
      const ColumnFactsProto& facts = store_.facts().target(target * store_.horizon());
      for (int64_t step = 1; step <= horizon_; ++step) {
        errors += std::abs(in_units(steps[step * width + features_ + target], facts) - last);
      }
    }
    ++held;
  }
  if (held == 0) return "";
  return fmt::format("repeating the last value has a mae of {:.4g} on the {}",
                     errors / static_cast<double>(held * targets_ * horizon_),
                     Counted(held, "held-out window"));
}

}  // namespace lionet
