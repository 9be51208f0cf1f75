#include "rules/rules.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"

namespace lionet {
namespace {

void CheckKeepBest(const Model& model) {
  const JobProto& job = model.job().proto();
  if (!job.has_keep_best()) return;
  const std::string where = model.job().Where(job, "keep_best");
  if (!model.Has(kVal)) {
    throw BadInput(
        "{}: `keep_best` goes by validation, and the job has none; give it an input "
        "with `include: kVal`, or a `hold_out`",
        where);
  }
  const std::vector<std::string>& names = model.AnyNet(kVal).metric_names;
  if (std::ranges::count(names, job.keep_best()) == 0) {
    throw BadInput("{}: `keep_best` is '{}', but validation reports {}", where, job.keep_best(),
                   Join(names, " and "));
  }
}

}  // namespace

void CheckRules(const Model& model) {
  if (model.task() == Task::kTrain) CheckKeepBest(model);
}

}  // namespace lionet
