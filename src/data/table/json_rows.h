// JSON Lines as a table: each line is an object, whose keys name its columns.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "data/table/csv_rows.h"

namespace lionet {

// The keys of all lines, sorted. Throws if a line is no object, or has a list or an object under a
// key whose FoldedName is `wanted`. Only that of several labels, `listing`, may have a list.
std::vector<std::string> JsonKeys(const CsvFormat& format, const std::set<std::string>& wanted,
                                  const std::string& listing);

// A row has a field for each of the `keys`, which is empty where its line has null or nothing.
void ForEachJsonRow(const CsvFormat& format, const std::vector<std::string>& keys,
                    const std::function<void(const CsvRow&)>& visit);

}  // namespace lionet
