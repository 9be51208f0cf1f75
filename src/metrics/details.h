// The results for each class or target, written out.
#pragma once

#include <string>
#include <vector>

#include "metrics/scorecard.h"

namespace lionet {

// Tables for a terminal. Of many classes they show the worst, and the commonest confusions.
std::vector<std::string> DetailLines(const std::vector<Results>& all);

// All of them, as one JSON object with an entry for each layer.
std::string DetailsJson(const std::vector<Results>& all);

}  // namespace lionet
