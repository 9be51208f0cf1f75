// Dates as spreadsheets and programs write them, and the features that a record holds of one.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "lionet/input.pb.h"

namespace lionet {

inline constexpr std::array<std::string_view, 3> kDateOrders = {"dmy", "mdy", "ymd"};

struct Date {
  double days = 0;        // Since the start of 1970, by the clock that the text shows.
  double zone_hours = 0;  // How far that clock is ahead of UTC, if the text says.

  double instant() const { return days - zone_hours / 24; }
  bool operator==(const Date&) const = default;
};

// The date under each of kDateOrders, where it is one. All three are alike if the text shows its
// own order, by a leading year of four digits or by a month's name.
using DateReadings = std::array<std::optional<Date>, kDateOrders.size()>;

// With `numbers`, these are dates too: 2024, 202401, 20240131, a spreadsheet's count of days, and
// Unix times in seconds or milliseconds.
DateReadings ReadDate(std::string_view text, bool numbers);

// Finds the features that can tell a column's dates apart.
class DateSpread {
 public:
  void Add(const Date& date);
  // A cycle counts once the dates cover half of it or, where later dates are held out, one and a
  // half. A series' own values show its trend.
  void ChooseParts(bool by_time, bool is_series, ColumnFactsProto& facts) const;

 private:
  std::optional<Date> first_;
  double earliest_ = 0;
  double latest_ = 0;
  std::array<bool, ColumnFactsProto::DatePart_ARRAYSIZE> varies_{};
  bool month_ends_ = true;  // Whether each date is the last of its month.
};

// Fills the ValueCount values of the column's `date_part`s.
void WriteDateParts(const Date& date, const ColumnFactsProto& facts, std::span<float> values);

}  // namespace lionet
