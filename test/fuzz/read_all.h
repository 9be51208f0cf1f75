// Takes a file through a backend's schema inference and reader, as a job does.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>

#include "data/schema.h"
#include "data/values.h"
#include "fuzz/fuzz.h"

namespace lionet {

// Calls the library's own. Clang and GCC spell the name of the registry's table differently, so an
// instance in the fuzzer would look into an empty one.
template <>
const Reader* Registry<Reader>::Find(const std::string& name);

// Aborts if a value that is not finite gets through.
inline void ReadAll(const Dataset& dataset) {
  RecordBuffer record;
  for (const RecordField& field : dataset.fields()) record.Want(field);
  for (int64_t index = 0; index < std::min<int64_t>(dataset.size(), 64); ++index) {
    dataset.ReadRecord(index, std::nullopt, record);
    for (const RecordField& field : dataset.fields()) {
      if (!AllFinite(record.Floats(field.name))) std::abort();
    }
    dataset.Where(index);
  }
}

// The file is its own `label_path`, if the layer has one.
inline void InferAndRead(const std::string& backend, std::string_view bytes, LayerProto layer = {},
                         const std::string& name = "data") {
  std::filesystem::path path = FuzzFile(name, bytes);
  ReaderRequest request = {layer, path, 0, true, [&](const std::string&) { return path; }};
  Schema schema{*layer.mutable_store_conf(), true};
  const Reader& reader = *Registry<Reader>::Find(backend);
  reader.traits()->infer(request, schema);
  request.record_size = ElementCount(RecordShape(schema.store));
  ReadAll(*reader(request));
}

}  // namespace lionet
