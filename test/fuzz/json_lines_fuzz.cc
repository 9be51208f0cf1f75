// JSON Lines as a table, and a model's settings as a file of classes.
// Instruments: src/data/table/json_rows.cc src/data/class_names.cc src/data/table/table.cc
#include "data/class_names.h"
#include "fuzz/read_all.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  return {"{\"y\":\"cat\",\"a\":1.5,\"b\":[1]}\r\n\n{\"a\":null,\"y\":true}\n",
          R"({"id2label":{"0":"a","1":"b"},"y":1,"a":2})",
          R"({"label_names":["a"],"label_descriptions":{"a":"b"},"y":1,"a":2})"};
}

void Fuzz(std::string_view bytes) {
  if (bytes.find("label") != std::string_view::npos) ReadClassNames(FuzzFile("config.json", bytes));
  LayerProto layer;
  layer.mutable_store_conf()->set_label_column("y");
  layer.mutable_store_conf()->set_missing(StoreProto::kFill);
  InferAndRead("textfile", bytes, layer, "data.jsonl");
}

}  // namespace lionet
