#include "data/target_scaling.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "job/losses.h"
#include "job/phases.h"

namespace lionet {
namespace {

std::vector<const LayerProto*> LossesOnNumbers(const JobProto& job, const LayerProto& input) {
  std::vector<const LayerProto*> losses;
  for (const LayerProto& layer : job.neuralnet().layer()) {
    if (FitsNumbers(job, layer) && layer.srclayers(1) == input.name()) losses.push_back(&layer);
  }
  return losses;
}

// The mean square of 0s and 1s is their mean, and that of -1s and 1s is 1.
bool IsYesOrNo(const ColumnFactsProto& column) {
  constexpr double kRounding = 1e-9;
  const double square = column.scale() * column.scale() + column.mean() * column.mean();
  return std::abs(square - column.mean()) < kRounding || std::abs(square - 1) < kRounding;
}

}  // namespace

bool ScalesTargets(const JobProto& job, const LayerProto& input) {
  return !LossesOnNumbers(job, input).empty();
}

void SpareYesOrNoTargets(const JobProto& job, const LayerProto& input, Schema& schema) {
  const std::vector<const LayerProto*> losses = LossesOnNumbers(job, input);
  const auto unsure = std::ranges::find_if(
      losses, [](const LayerProto* loss) { return TraitsOf(*loss).meaning != Meaning::kTargets; });
  if (unsure == losses.end() || schema.store.facts().target().empty()) return;
  bool scales = false;
  for (ColumnFactsProto& column : *schema.store.mutable_facts()->mutable_target()) {
    if (IsYesOrNo(column)) {
      column.clear_offset();
      column.clear_scale();
    }
    scales |= column.has_offset();
  }
  if (!scales) return;
  schema.notes.push_back(
      fmt::format("'{}' gets standardised targets; `standardize: false` keeps the file's numbers",
                  (*unsure)->name()));
}

}  // namespace lionet
