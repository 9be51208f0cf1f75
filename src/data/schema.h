// How a format tells what a job need not: the shape of its records, its classes and its columns.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lionet/layer.pb.h"
#include "lionet/reader.h"
#include "lionet/shape.h"

namespace lionet {

inline constexpr int64_t kMaxRecordValues = int64_t{1} << 26;
inline constexpr size_t kMaxClasses = size_t{1} << 16;

struct Schema {
  // The `store_conf` of the request's layer. Facts that it has already are the training data's, and
  // stand; an inferrer adds those that it lacks.
  StoreProto& store;
  RandomStream split;              // Picks the records of `hold_out`.
  bool scales_targets = false;     // Whether the net fits them by their squared error.
  std::vector<std::string> notes;  // For the user: what was left out or filled in.
};

// Registered under a backend's name. It ignores `request.record_size`.
using SchemaInferrer = std::function<void(const ReaderRequest&, Schema&)>;

// Sets the shape, unless there is one. Throws if it is past kMaxRecordValues.
void OfferShape(const ReaderRequest& request, const Shape& shape, StoreProto& store);

inline Shape RecordShape(const StoreProto& store) {
  return {store.shape().begin(), store.shape().end()};
}

}  // namespace lionet
