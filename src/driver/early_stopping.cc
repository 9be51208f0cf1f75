#include "driver/early_stopping.h"

#include <fmt/core.h>

#include <iomanip>
#include <sstream>

#include "base/text.h"
#include "driver/best_checkpoint.h"
#include "metrics/direction.h"

namespace lionet {
namespace {

// Its value is the metric in quotes, and then the members of a State.
constexpr const char* kRecordKey = "early_stopping";

}  // namespace

EarlyStopping::EarlyStopping(const JobProto& job, const Metadata& recorded)
    : metric_(job.keep_best()),
      lower_is_better_(LowerIsBetter(job)),
      settings_(job.early_stopping()),
      states_{{-1, State()}} {
  std::istringstream record(recorded.contains(kRecordKey) ? recorded.at(kRecordKey) : "");
  std::string metric;
  double best = 0;
  int64_t best_step = 0;
  int32_t stale = 0;
  if (record >> std::quoted(metric) >> best >> best_step >> stale && metric == metric_) {
    states_[-1] = {best, best_step, stale};
  }
}

bool EarlyStopping::Ends(const MetricsLine& validation) {
  states_.erase(states_.lower_bound(validation.step), states_.end());
  State state = Before(validation.step);
  const std::optional<double> figure = FiniteFigure(validation, metric_);
  const auto gain = [&] {
    return lower_is_better_ ? *state.best - *figure : *figure - *state.best;
  };
  if (figure && (!state.best || gain() > settings_.min_delta())) {
    state = {figure, validation.step, 0};
  } else if (state.best) {
    ++state.stale;
  }
  states_[validation.step] = state;
  return state.stale >= settings_.patience();
}

void EarlyStopping::AddRecord(int64_t step, Metadata& metadata) const {
  const State& state = Before(step);
  if (!state.best) return;
  std::ostringstream record;
  record << std::quoted(metric_)
         << fmt::format(" {} {} {}", *state.best, state.best_step, state.stale);
  metadata[kRecordKey] = record.str();
}

std::string EarlyStopping::Reason() const {
  const State& state = states_.rbegin()->second;
  const double least = settings_.min_delta();
  return fmt::format("{} has not improved{} in {}, since step {}", metric_,
                     least > 0 ? fmt::format(" by more than {:g}", least) : "",
                     Counted(state.stale, "validation"), state.best_step);
}

void AddEarlyStoppingDefaults(const JobProto& job, JobProto& patch) {
  if (!job.has_early_stopping()) return;
  if (!job.has_keep_best()) patch.set_keep_best("loss");
  if (!job.has_validate_freq() && !job.has_validate_epochs()) patch.set_validate_epochs(1);
}

}  // namespace lionet
