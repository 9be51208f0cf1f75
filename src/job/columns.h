// How a table's columns lie in a record, by the facts of the training data.
#pragma once

#include <string>
#include <vector>

#include "lionet/input.pb.h"

namespace lionet {

inline bool IsDate(const ColumnFactsProto& column) { return column.date_part_size() > 0; }
inline bool IsEmbedded(const ColumnFactsProto& column) { return column.embedding_dim() > 0; }

// The values that a record holds for one column, and for all the features of one row.
int ValueCount(const ColumnFactsProto& column);
int64_t ValueCount(const DataFactsProto& facts);

// A name for each of a column's values: "mass", "island=Dream", "day:Mon".
std::vector<std::string> ValueNames(const ColumnFactsProto& column);

}  // namespace lionet
