// The shape of a file's records, for the formats that tell it.
#pragma once

#include "lionet/reader.h"
#include "lionet/shape.h"

namespace lionet {

// These ignore `request.record_size`, and read only the start of the file.
Shape IdxRecordShape(const ReaderRequest& request);
Shape CsvRecordShape(const ReaderRequest& request);

inline const Shape kCifarShape = {3, 32, 32};

}  // namespace lionet
