// A CSV file as a spreadsheet holds it: named columns of numbers and of words. A survey of the
// training file finds the classes, categories and statistics, by which every file is then read.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/surveyor.h"

namespace lionet {

// Whether the settings speak of named columns, or of anything else that only a table has.
bool IsTable(const StoreProto& store);

// The values that a record holds for the features of these facts.
int64_t FeatureWidth(const DataFactsProto& facts);

// By the layer's facts. `notes` gets what was skipped and filled in.
std::unique_ptr<Dataset> OpenTable(const ReaderRequest& request,
                                   std::vector<std::string>* notes = nullptr);

void SurveyTable(const ReaderRequest& request, Survey& survey);

}  // namespace lionet
