#include "metrics/direction.h"

#include <algorithm>

namespace lionet {

bool LowerIsBetter(std::string_view metric) {
  constexpr std::string_view kEndings[] = {"loss", "error", "perplexity", "mse", "mae"};
  const std::string_view name = metric.substr(0, metric.find('/'));
  return std::ranges::any_of(kEndings, [&](std::string_view end) { return name.ends_with(end); });
}

bool LowerIsBetter(const JobProto& job) {
  return job.has_lower_is_better() ? job.lower_is_better() : LowerIsBetter(job.keep_best());
}

}  // namespace lionet
