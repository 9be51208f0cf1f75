// How often training sees each class, for the losses that weigh classes by that.
#pragma once

#include "job/job.h"

namespace lionet {

// Gives each input whose labels such a loss reads the counts of its training records, for a job
// whose split is pinned. Those of the `trained` job stand. Without either, it gets none.
Job WithClassCounts(Job job, const JobProto* trained, bool reads_training);

}  // namespace lionet
