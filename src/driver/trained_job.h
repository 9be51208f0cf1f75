// A trained model is what was trained. Its checkpoint records the job, and so the net and the
// preprocessing under which its weights mean something. A job file may change all else: where the
// data lies, how it is batched, how training goes on, and what is measured or written.
#pragma once

#include "driver/saved.h"

namespace lionet {

// The job that `saved` records, as if it were a file, with the overrides of `given`.
Job RecordedJob(const Saved& saved, const std::filesystem::path& workspace, JobSource given);

// `job`, with the net and the preprocessing that `saved` records wherever its file, and not a
// --set, has others. Throws if another job file wrote `saved` and has another net or, unless the
// user has `chosen` that checkpoint, other data.
Job AsTrained(Job job, const Saved& saved, bool chosen);

// For a resume, which throws where AsTrained would change the job.
void CheckTrainsOn(const Job& job, const Saved& saved, bool chosen);

// For a job that is used with the weights of its `checkpoint_path`. Another job file may put them
// into any net, but must scale its input as they were trained.
Job AsStartedFrom(Job job, const Saved& parent);

// A job of this content, under the name and the options of `like`, but with no --set.
Job JobFrom(JobProto content, JobSource like);

}  // namespace lionet
