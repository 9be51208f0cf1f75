// Adding to a job what Lionet has found out about it. A finding is a patch that travels with the
// job's source, so that no process has to find it out again.
#pragma once

#include "job/job.h"

namespace lionet {

Job WithFindings(const Job& job, const JobProto& patch);

// As the job's author could have written it.
JobProto WithoutFacts(JobProto job);

// A layer for a patch, which selects `layer` and as yet changes nothing.
LayerProto Selector(const LayerProto& layer);

// kTrain, else kVal, else kTest.
Phase FirstPhase(const LayerProto& layer);

// The layer of `other`'s phase that has `layer`'s name, if any.
const LayerProto* Namesake(const JobProto& other, const LayerProto& layer, Phase phase);

}  // namespace lionet
