// The "textfile" backend: a CSV file as a table. Where the job names columns, schema inference on
// the training file finds the classes, categories and statistics, by which every file is then read.
// Otherwise the columns are positional, as in SINGA: a label, and then numbers.
// JSON Lines are read alike, and a `text_column` gives token ids in place of features.
#pragma once

#include "data/input_settings.h"
#include "data/schema.h"

namespace lionet {

// Adds the features, the targets and any classes that it lacks to the layer's facts.
void InferSchema(const ReaderRequest& request, Schema& schema);

}  // namespace lionet
