// Dates, lists of labels and windows. The bits of the first byte choose the settings.
// Instruments: src/data/table/dates.cc src/data/table/categories.cc src/data/table/series.cc
// Instruments: src/data/table/table.cc src/data/table/table_file.cc src/data/table/schema.cc
// Instruments: src/data/table/column_schema.cc
#include "fuzz/read_all.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  return {"At,s,y\n2024-01-31T14:30:05.25+01:00,a,1\n2024-02-01,a,2\n2024-Q3,a,4\n2025-01,a,3\n",
          "Gt,s,y\n31/01/2024 2:30 PM,a,1\n1.2.24,b,\n01/02/2024,a,3\n02/02/2024,a,4\n",
          "Yt,s,y\n20240131,1,1\n1700000000,1,NA\n202403,2,5\n2025,1,2\n",
          "`t,y\n\"Mon, 1st Jan 2024\",a|b\n\"Feb 2, 2024\",\"['a', \"\"c\"\"]\"\n3-Mar-24,\n"};
}

void Fuzz(std::string_view bytes) {
  if (bytes.empty()) return;
  const auto bit = [&](int place) { return ((bytes[0] >> place) & 1) != 0; };
  LayerProto layer;
  StoreProto& store = *layer.mutable_store_conf();
  if (bit(0)) {
    store.add_target_column("y");
    store.set_window(2);
    if (bit(1)) store.set_series_column("s");
    if (bit(5)) store.set_horizon(2);
  } else {
    store.set_label_column("y");
    store.set_multi_label(true);
    if (bit(1)) store.set_weight_column("s");
  }
  if (bit(2) || bit(3)) store.set_missing(bit(2) ? StoreProto::kFill : StoreProto::kSkip);
  if (bit(4)) store.add_date_column("t");
  if (bit(4) || bit(7)) store.set_time_column("t");
  if (bit(7)) store.set_max_one_hot(1);
  InferAndRead("textfile", bytes.substr(1), layer);
}

}  // namespace lionet
