#include "data/table/dates.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numbers>
#include <vector>

#include "data/file_kind.h"

namespace lionet {
namespace {

namespace chrono = std::chrono;

constexpr size_t kLongestDate = 64;
constexpr double kSecondsInDay = 86400;
constexpr int64_t kSpreadsheetDaysTo1970 = 25569;
constexpr std::array<std::string_view, 12> kMonths = {
    "january", "february", "march",     "april",   "may",      "june",
    "july",    "august",   "september", "october", "november", "december"};
constexpr std::array<std::string_view, 7> kWeekdays = {
    "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"};

struct Number {
  int64_t value = 0;
  size_t digits = 0;  // 0 if there is no number.

  bool is_year() const { return digits == 4; }
  bool is_short() const { return digits == 1 || digits == 2; }
};

// Takes a text in lower case from its start. A call that finds nothing takes nothing.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool done() const { return rest_.empty(); }
  bool Take(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }
  // The one that it took, or 0.
  char TakeOneOf(std::string_view letters) {
    const char letter = rest_.empty() ? '\0' : rest_.front();
    return letters.find(letter) != std::string_view::npos && Take({&letter, 1}) ? letter : '\0';
  }
  void Skip(std::string_view letters) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(letters), rest_.size()));
  }
  Number TakeNumber() {
    constexpr size_t kMostDigits = 15;
    Number number;
    for (char digit = 0; number.digits < kMostDigits && (digit = TakeOneOf("0123456789")) != 0;) {
      number = {10 * number.value + (digit - '0'), number.digits + 1};
    }
    return number;
  }
  // The place, from 1, of the name that the next word is or shortens; or 0.
  int TakeName(std::span<const std::string_view> names) {
    const std::string_view word =
        rest_.substr(0, rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
    const auto name = std::ranges::find_if(
        names, [&](std::string_view whole) { return word.size() >= 3 && whole.starts_with(word); });
    if (name == names.end()) return 0;
    rest_.remove_prefix(word.size());
    return static_cast<int>(name - names.begin()) + 1;
  }

 private:
  std::string_view rest_;
};

// As in POSIX, a year of two digits lies from 1969 to 2068.
std::optional<Date> DayOf(Number year, int64_t month, int64_t day) {
  if ((year.digits != 2 && !year.is_year()) || month > 12 || day > 31) return std::nullopt;
  if (year.digits == 2) year.value += year.value < 69 ? 2000 : 1900;
  const chrono::year_month_day date(chrono::year(static_cast<int>(year.value)),
                                    chrono::month(static_cast<unsigned>(month)),
                                    chrono::day(static_cast<unsigned>(day)));
  if (!date.ok()) return std::nullopt;
  return Date{static_cast<double>(chrono::sys_days(date).time_since_epoch().count())};
}

DateReadings InAnyOrder(const std::optional<Date>& date) { return {date, date, date}; }

std::optional<Date> OfDigits(Number number) {
  const int64_t value = number.value;
  if (number.digits == 4) return DayOf(number, 1, 1);
  if (number.digits == 5) return Date{static_cast<double>(value - kSpreadsheetDaysTo1970)};
  if (number.digits == 6) return DayOf({value / 100, 4}, value % 100, 1);
  if (number.digits == 8) return DayOf({value / 10000, 4}, value / 100 % 100, value % 100);
  if (number.digits == 9 || number.digits == 10) {
    return Date{static_cast<double>(value) / kSecondsInDay};
  }
  if (number.digits != 12 && number.digits != 13) return std::nullopt;
  return Date{static_cast<double>(value) / 1000 / kSecondsInDay};
}

// After a day's number: "1st", "2nd".
void SkipOrdinal(Scanner& text) {
  for (const char* ending : {"st", "nd", "rd", "th"}) text.Take(ending);
}

// "Jan 31, 2024" or "January 2024", after the month's name.
std::optional<Date> AfterMonth(Scanner& text, int month) {
  text.Skip(" .,-/");
  const Number next = text.TakeNumber();
  if (next.is_year()) return DayOf(next, month, 1);
  SkipOrdinal(text);
  text.Skip(" ,-/");
  return DayOf(text.TakeNumber(), month, next.value);
}

// "31 Jan 2024", "31-Jan-24" or "2024-Jan-31", up to the month's name.
std::optional<Date> AroundMonth(Scanner& text, Number first, int month) {
  text.Skip(" .,-/");
  const Number last = text.TakeNumber();
  if (!first.is_year()) return DayOf(last, month, first.value);
  return DayOf(first, month, last.digits == 0 ? 1 : last.value);
}

// "2024-01-31", "31/01/2024", "2024-01", "01/2024" or "2024-Q1", after the first number.
DateReadings OfNumbers(Scanner& text, Number first) {
  const char mark = text.TakeOneOf("-/. ");
  if (first.is_year() && text.Take("q")) {
    const int64_t quarter = text.TakeNumber().value;
    return InAnyOrder(quarter > 0 ? DayOf(first, 3 * quarter - 2, 1) : std::nullopt);
  }
  if (mark == '\0' || mark == ' ') return {};
  const Number second = text.TakeNumber();
  if (text.done() && mark != '.') {
    if (first.is_year() && second.digits == 2) return InAnyOrder(DayOf(first, second.value, 1));
    if (first.is_short() && second.is_year()) return InAnyOrder(DayOf(second, first.value, 1));
  }
  if (!second.is_short() || !text.Take({&mark, 1})) return {};
  const Number third = text.TakeNumber();
  const std::optional<Date> by_year =
      third.is_short() ? DayOf(first, second.value, third.value) : std::nullopt;
  if (!first.is_short()) return InAnyOrder(by_year);
  return {DayOf(third, second.value, first.value), DayOf(third, first.value, second.value),
          by_year};
}

DateReadings ReadDay(Scanner& text) {
  if (text.TakeName(kWeekdays) > 0) text.Skip(" .,");
  if (const int month = text.TakeName(kMonths)) return InAnyOrder(AfterMonth(text, month));
  const Number first = text.TakeNumber();
  Scanner named = text;
  SkipOrdinal(named);
  named.Skip(" .-/");
  const int month = named.TakeName(kMonths);
  if (month == 0) return OfNumbers(text, first);
  text = named;
  return InAnyOrder(AroundMonth(text, first, month));
}

// "Z", "UTC", "+01", "-0530" or "+05:30", in hours. 0 if there is none.
double ReadZone(Scanner& text) {
  text.Skip(" ");
  for (const char* name : {"z", "utc", "gmt"}) text.Take(name);
  const char sign = text.TakeOneOf("+-");
  if (sign == '\0') return 0;
  const Number first = text.TakeNumber();
  const int64_t hours = first.digits == 4 ? first.value / 100 : first.value;
  const int64_t minutes = text.Take(":") ? text.TakeNumber().value : first.value - 100 * hours;
  const int64_t total = 60 * hours + (first.digits == 4 || minutes > 0 ? minutes : 0);
  return static_cast<double>(sign == '-' ? -total : total) / 60;
}

// All that follows a day: nothing, or such as "T14:30:05.25+01:00" and " 2:30 PM".
std::optional<Date> ReadClock(Scanner& text) {
  if (text.done()) return Date{};
  text.Skip("t ,_");
  Number hour = text.TakeNumber();
  if (!hour.is_short() || !text.Take(":")) return std::nullopt;
  const Number minute = text.TakeNumber();
  double seconds = text.Take(":") ? static_cast<double>(text.TakeNumber().value) : 0;
  if (text.TakeOneOf(".,") != '\0') {
    const Number fraction = text.TakeNumber();
    seconds += static_cast<double>(fraction.value) / std::pow(10.0, fraction.digits);
  }
  text.Skip(" ");
  if (const bool after_noon = text.Take("pm"); after_noon || text.Take("am")) {
    hour.value = hour.value % 12 + (after_noon ? 12 : 0);
  }
  const double zone = ReadZone(text);
  if (!text.done() || hour.value > 24 || minute.digits != 2 || minute.value > 59 || seconds >= 61 ||
      std::abs(zone) > 24) {
    return std::nullopt;
  }
  seconds += static_cast<double>(3600 * hour.value + 60 * minute.value);
  return Date{seconds / kSecondsInDay, zone};
}

// Where a date lies in each cycle.
struct Calendar {
  explicit Calendar(const Date& date)
      : day(chrono::days(static_cast<int64_t>(std::floor(date.days)))),
        named(day),
        time(date.days - std::floor(date.days)) {}

  // From 0 up to 1.
  double InYear() const {
    const chrono::sys_days start(named.year() / chrono::January / 1);
    return static_cast<double>((day - start).count()) / (named.year().is_leap() ? 366 : 365);
  }
  unsigned DaysInMonth() const {
    return static_cast<unsigned>((named.year() / named.month() / chrono::last).day());
  }
  unsigned DayOfMonth() const { return static_cast<unsigned>(named.day()); }
  // From 0 for Monday.
  unsigned Weekday() const { return chrono::weekday(day).iso_encoding() - 1; }

  chrono::sys_days day;
  chrono::year_month_day named;
  double time;  // Of day, from 0 up to 1.
};

}  // namespace

DateReadings ReadDate(std::string_view text, bool numbers) {
  if (text.size() > kLongestDate || text.find_first_of("0123456789") == std::string_view::npos)
    return {};
  const std::string lowered = Lowered(text);
  if (Scanner digits(lowered); numbers) {
    const Number number = digits.TakeNumber();
    digits.Take(".0");  // As pandas writes whole numbers among missing ones.
    if (digits.done()) return InAnyOrder(OfDigits(number));
  }
  Scanner scanner(lowered);
  DateReadings readings = ReadDay(scanner);
  const std::optional<Date> clock = ReadClock(scanner);
  if (!clock) return {};
  for (std::optional<Date>& date : readings) {
    if (date) date = Date{date->days + clock->days, clock->zone_hours};
  }
  return readings;
}

void DateSpread::Add(const Date& date) {
  constexpr double kSecond = 1 / kSecondsInDay;
  earliest_ = first_ ? std::min(earliest_, date.days) : date.days;
  latest_ = first_ ? std::max(latest_, date.days) : date.days;
  if (!first_) first_ = date;
  const Calendar one(*first_);
  const Calendar other(date);
  const bool other_day = one.DayOfMonth() != other.DayOfMonth();
  varies_[ColumnFactsProto::kTimeOfYear] |= other_day || one.named.month() != other.named.month();
  varies_[ColumnFactsProto::kDayOfMonth] |= other_day;
  varies_[ColumnFactsProto::kWeekday] |= one.Weekday() != other.Weekday();
  varies_[ColumnFactsProto::kTimeOfDay] |= std::abs(one.time - other.time) > kSecond / 2;
  month_ends_ &= other.DayOfMonth() == other.DaysInMonth();
}

void DateSpread::ChooseParts(bool by_time, bool is_series, ColumnFactsProto& facts) const {
  // Of dates that stand for whole months or years, the day means nothing.
  const bool has_days = varies_[ColumnFactsProto::kDayOfMonth] && !month_ends_;
  if (!is_series) facts.add_date_part(ColumnFactsProto::kTrend);
  const auto offer = [&](ColumnFactsProto::DatePart part, double cycle) {
    if (varies_.at(part) && latest_ - earliest_ >= cycle * (by_time ? 1.5 : 0.5)) {
      facts.add_date_part(part);
    }
  };
  offer(ColumnFactsProto::kTimeOfYear, 365);
  if (has_days) offer(ColumnFactsProto::kDayOfMonth, 30);
  if (has_days) offer(ColumnFactsProto::kWeekday, 7);
  offer(ColumnFactsProto::kTimeOfDay, 1);
  if (facts.date_part().empty()) facts.add_date_part(ColumnFactsProto::kTrend);
}

void WriteDateParts(const Date& date, const ColumnFactsProto& facts, std::span<float> values) {
  const Calendar calendar(date);
  auto value = values.begin();
  const auto write_turn = [&](double share) {
    *value++ = static_cast<float>(std::sin(2 * std::numbers::pi * share));
    *value++ = static_cast<float>(std::cos(2 * std::numbers::pi * share));
  };
  for (const int part : facts.date_part()) {
    if (part == ColumnFactsProto::kTimeOfYear) {
      write_turn(calendar.InYear());
    } else if (part == ColumnFactsProto::kDayOfMonth) {
      write_turn((calendar.DayOfMonth() - 1.0) / calendar.DaysInMonth());
    } else if (part == ColumnFactsProto::kWeekday) {
      for (unsigned day = 0; day < kWeekdays.size(); ++day) *value++ = day == calendar.Weekday();
    } else if (part == ColumnFactsProto::kTimeOfDay) {
      write_turn(calendar.time);
    } else {
      *value++ = static_cast<float>((date.days - facts.offset()) / facts.scale());
    }
  }
}

}  // namespace lionet
