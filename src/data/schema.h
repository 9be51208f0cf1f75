// What the readers share in inferring a schema: the limits, and the shape of a record.
#pragma once

#include "lionet/layer.pb.h"
#include "lionet/reader.h"
#include "lionet/shape.h"

namespace lionet {

inline constexpr int64_t kMaxRecordValues = int64_t{1} << 26;
inline constexpr size_t kMaxClasses = size_t{1} << 16;

// Sets the shape, unless there is one. Throws if it is past kMaxRecordValues.
void OfferShape(const ReaderRequest& request, const Shape& shape, StoreProto& store);

inline Phase PhaseOf(const ReaderRequest& request) {
  if (request.training) return kTrain;
  return request.testing ? kTest : kVal;
}

inline Shape RecordShape(const StoreProto& store) {
  return {store.shape().begin(), store.shape().end()};
}

}  // namespace lionet
