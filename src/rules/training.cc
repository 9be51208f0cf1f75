// Rules on the settings of a training run.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/text.h"
#include "rules/rule_set.h"

namespace lionet::rules {

// Otherwise the run would end without the checkpoint that it was asked for.
void BestIsMeasured(const PhaseNet& net) {
  const JobProto& job = net.job().proto();
  if (!job.has_keep_best()) return;
  const std::string where = net.job().Where(job, "keep_best");
  if (!net.plan().Has(kVal)) {
    throw BadInput(
        "{}: `keep_best` goes by validation, and the job has none; give it an input "
        "with `include: kVal`, or a `hold_out`",
        where);
  }
  const std::vector<std::string>& names = net.plan().AnyNet(kVal).metric_names;
  if (std::ranges::count(names, job.keep_best()) == 0) {
    throw BadInput("{}: `keep_best` is '{}', but validation reports {}", where, job.keep_best(),
                   Join(names, " and "));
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
