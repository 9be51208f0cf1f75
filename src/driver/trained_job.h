// A trained model is what was trained. Its checkpoint records the job, and so the net and the
// preprocessing under which its weights mean something. A job file may change all else: where the
// data lies, how it is batched, how training goes on, and what is measured or written.
#pragma once

#include "driver/saved.h"

namespace lionet {

// The job that `saved` records, as if it were a file, with the overrides of `given`.
Job RecordedJob(const Saved& saved, const std::filesystem::path& workspace, JobSource given);

// `job`, with the net and the preprocessing of `trained` wherever its file, and not a --set, has
// others. Throws if `saved` is of another job file, unless it is `chosen` and only its data
// differs.
Job AsTrained(Job job, const Saved& saved, const JobProto& trained, bool chosen);

// For a resume, which throws where AsTrained would change the job.
void CheckTrainsOn(const Job& job, const Saved& saved, const JobProto& trained, bool chosen);

// A job of this content, under the name and the options of `like`, but with no --set.
Job JobFrom(JobProto content, JobSource like);

}  // namespace lionet
