// Takes a file through a backend's schema inference and reader, as a job does.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

#include "data/schema.h"
#include "fuzz/fuzz.h"

namespace lionet {

// Aborts if a value that is not finite gets through.
inline void ReadAll(const Dataset& dataset, int64_t record_size, int targets = 0) {
  for (int64_t index = 0; index < std::min<int64_t>(dataset.size(), 64); ++index) {
    std::vector<float> values(static_cast<size_t>(record_size + targets));
    dataset.Read(index, std::span(values).first(static_cast<size_t>(record_size)));
    if (targets > 0) dataset.ReadTargets(index, std::span(values).last(targets));
    if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) std::abort();
    if (dataset.has_labels()) dataset.Label(index);
    dataset.Where(index);
  }
}

// The file is its own `label_path`, if the layer has one.
inline void InferAndRead(const std::string& backend, std::string_view bytes,
                         LayerProto layer = {}) {
  std::filesystem::path path = FuzzFile("data", bytes);
  ReaderRequest request = {layer, path, 0, true, [&](const std::string&) { return path; }};
  Schema schema{*layer.mutable_store_conf(), RandomStream(0), true, {}};
  (*Registry<SchemaInferrer>::Find(backend))(request, schema);
  request.record_size = ElementCount(RecordShape(schema.store));
  ReadAll(*(*Registry<Reader>::Find(backend))(request), request.record_size,
          schema.store.target_column_size());
}

}  // namespace lionet
