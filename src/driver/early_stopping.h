// When `early_stopping` ends a job. Its state follows from the validations alone, and each
// checkpoint records it as it was before that step's validation. A job that goes on from any
// checkpoint thus comes to the same verdicts, and one that has stopped early stops again.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "lionet/job.pb.h"
#include "store/tensor_source.h"
#include "store/workspace.h"

namespace lionet {

class EarlyStopping {
 public:
  // `recorded` is the metadata of the checkpoint that the run begins from. Patience starts anew if
  // that has no record of the job's metric.
  EarlyStopping(const JobProto& job, const Metadata& recorded);

  // Whether training ends here. A step that comes again takes back its own and all later verdicts.
  bool Ends(const MetricsLine& validation);
  void AddRecord(int64_t step, Metadata& metadata) const;
  // After Ends: "loss has not improved in 5 validations, since step 200".
  std::string Reason() const;

 private:
  struct State {
    std::optional<double> best{};  // As of the last improvement.
    int64_t best_step = 0;
    int64_t stale = 0;  // The validations since then.
  };

  const State& Before(int64_t step) const { return std::prev(states_.lower_bound(step))->second; }

  std::string metric_;
  bool lower_is_better_;
  EarlyStoppingProto settings_;
  std::map<int64_t, State> states_;  // After each validation, and under -1 before the first.
};

// Adds what `early_stopping` implies, where the job leaves it out.
void AddEarlyStoppingDefaults(const JobProto& job, JobProto& patch);

}  // namespace lionet
