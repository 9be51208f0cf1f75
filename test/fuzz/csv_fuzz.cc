// CSV, of numbers and as a table. The bits of the first byte choose the settings.
// Instruments: src/data/table/csv_header.cc src/data/table/csv_rows.cc src/data/stored_bytes.cc
// Instruments: src/data/table/table.cc src/data/table/table_file.cc src/data/table/schema.cc
// Instruments: src/data/table/column_schema.cc src/data/table/numbers.cc
// src/data/text/text_stream.cc
#include "data/table/csv_rows.h"
#include "fuzz/read_all.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  return {"@title\r\nlabel,a\r\n1,\"2.5\"\r\n0,1e3\r\n",
          "Ay,a,b\ncat,1.5,x\ndog,\"1,000.5\",z\n",
          "Nt\n\ny;a;b\n1;2,5;x\n2;NA;\n3;1.000,5;z\n4;1e38;x\n",
          "a1\t2\t3\n4\t5\t6\n",
          "A# y  a b\n+ 007 1,250\n- 7 0,5\n",
          "\x87y\tb\n1\t\"x\" z\n",
          "@0,1,2\n1,0.5,2.5\n",
          "Dx\ne\xCC\x81\n\n\"\"\n\xC3\xA9\n"};
}

void Fuzz(std::string_view bytes) {
  if (bytes.empty()) return;
  const auto bit = [&](int place) { return ((bytes[0] >> place) & 1) != 0; };
  if (bit(7) && bit(0) && bit(1)) {  // A table of texts, short of its tokenizer.
    CsvFormat format = {FuzzFile("texts", bytes.substr(1)), "", bit(2) ? "\t" : ",;"};
    format.quotes = QuotesOfProse(format);
    ForEachCsvRow(format, 2, [](const CsvRow&) { return true; });
  }
  LayerProto layer;
  StoreProto& store = *layer.mutable_store_conf();
  if (bit(0)) store.set_label_column(bit(5) ? "1" : "y");
  if (bit(1)) store.add_target_column(bit(5) ? "2" : "y");
  if (bit(2)) store.set_missing(bit(6) ? StoreProto::kFill : StoreProto::kSkip);
  if (bit(3)) store.set_max_one_hot(1);
  if (bit(4)) store.set_decimal_mark(",");
  if (bit(5)) store.set_has_header(false);
  if (bit(7)) store.add_category_column("b");
  if (bit(6) && bit(4)) store.set_encoding(bit(3) ? "utf-16" : "windows-1252");
  InferAndRead("textfile", bytes.substr(1), layer);
}

}  // namespace lionet
