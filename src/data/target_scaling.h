// Which numeric targets are standardised: those that a loss fits as plain numbers.
#pragma once

#include "job/job.h"
#include "lionet/reader.h"

namespace lionet {

bool ScalesTargets(const JobProto& job, const LayerProto& input);

// For targets whose facts have just been inferred. A plug-in's or an ONNX loss may not say what it
// fits, and could be a cross-entropy or a hinge. So under such a loss, a column that has only 0 and
// 1, or only -1 and 1, stays as it is, and a note tells of the others.
void SpareYesOrNoTargets(const JobProto& job, const LayerProto& input, Schema& schema);

}  // namespace lionet
