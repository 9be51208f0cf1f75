#include "job/columns.h"

#include <algorithm>

namespace lionet {
namespace {

std::vector<const char*> NamesOf(int date_part) {
  switch (date_part) {
    case ColumnFactsProto::kTimeOfYear:
      return {"year_sin", "year_cos"};
    case ColumnFactsProto::kDayOfMonth:
      return {"month_sin", "month_cos"};
    case ColumnFactsProto::kWeekday:
      return {"Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"};
    case ColumnFactsProto::kTimeOfDay:
      return {"day_sin", "day_cos"};
    default:
      return {"trend"};
  }
}

}  // namespace

int ValueCount(const ColumnFactsProto& column) {
  if (IsDate(column)) return static_cast<int>(ValueNames(column).size());
  return IsEmbedded(column) ? 1 : std::max(1, column.category_size());
}

int64_t ValueCount(const DataFactsProto& facts) {
  int64_t count = 0;
  for (const ColumnFactsProto& feature : facts.feature()) count += ValueCount(feature);
  return count;
}

std::vector<std::string> ValueNames(const ColumnFactsProto& column) {
  std::vector<std::string> names;
  for (const int part : column.date_part()) {
    for (const char* name : NamesOf(part)) names.push_back(column.name() + ":" + name);
  }
  if (IsDate(column)) return names;
  if (IsEmbedded(column) || column.category().empty()) return {column.name()};
  for (const std::string& category : column.category()) {
    names.push_back(column.name() + "=" + category);
  }
  return names;
}

}  // namespace lionet
