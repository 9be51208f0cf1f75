// Rules on the settings of a training run.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/text.h"
#include "metrics/scorecard.h"
#include "rules/rule_set.h"

namespace lionet::rules {

// Otherwise the run would end without the checkpoint that it was asked for.
void BestIsMeasured(const PhaseNet& net) {
  const JobProto& job = net.job().proto();
  if (!job.has_keep_best()) return;
  const char* field = job.has_early_stopping() ? "early_stopping" : "keep_best";
  if (!net.plan().Has(kVal)) {
    throw BadInput(
        "{}: `{}` goes by validation, and the job has none; give it an input with `include: kVal`, "
        "or a `hold_out`",
        net.job().Where(job, field), field);
  }
  if (job.has_early_stopping() && job.validate_freq() == 0) {
    throw BadInput("{}: `early_stopping` needs validations during training; remove `{}: 0`",
                   net.job().Where(job, field),
                   job.has_validate_epochs() ? "validate_epochs" : "validate_freq");
  }
  const std::vector<std::string> names = FigureNames(net.job(), kVal, net.plan().AnyNet(kVal));
  if (std::ranges::count(names, job.keep_best()) == 0) {
    throw BadInput("{}: `keep_best` is '{}', but validation reports {}.{}",
                   net.job().Where(job, "keep_best"), job.keep_best(), Join(names),
                   Suggestion(job.keep_best(), names));
  }
}

// SINGA takes the missing bound for 0, where a reader would take it for open, so the job must say.
void ClipHasBothBounds(const PhaseNet& net) {
  const UpdaterProto& updater = net.job().proto().updater();
  const bool high = updater.has_clip_high();
  const float bound = high ? updater.clip_high() : updater.clip_low();
  const std::string where = net.job().Where(updater, high ? "clip_high" : "clip_low");
  if (bound == 0) return;
  if (updater.clip_low() == updater.clip_high()) {
    throw BadInput(
        "{0}: `clip_low` and `clip_high` are both {1}, which clips nothing; write `clip_low: -{2} "
        "clip_high: {2}`, or remove both",
        where, bound, std::abs(bound));
  }
  if (updater.has_clip_low() == high) return;
  throw BadInput(
      "{0}: without `{1}`, every {2} gradient would be clipped to 0; add `{1}: {3}`, or `{1}: {4}` "
      "to leave that side open, or `{1}: 0` if it is meant",
      where, high ? "clip_low" : "clip_high", high ? "negative" : "positive", -bound,
      high ? "-inf" : "inf");
}

}  // namespace lionet::rules
