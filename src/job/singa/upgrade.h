// SINGA's dialect ends here. One pass rewrites its spellings into the net's own, so that no later
// code knows of them. A job that has been through the pass is not changed by it again.
#pragma once

#include <functional>

#include "job/job.h"

namespace lionet::singa {

// The type that a layer will have after the pass.
LayerType OwnType(LayerType type);

// Tells that the settings in one block now stand in another.
using OnMoved =
    std::function<void(const google::protobuf::Message& from, const google::protobuf::Message& to)>;

void Upgrade(JobProto& job, const OnMoved& on_moved = nullptr);

// Throws at a mistake in settings that the pass moves or drops, in the words that the job has.
void CheckBeforeUpgrade(const Job& job);
// Throws, and says what to write instead, if the pass had no spelling for the layer.
void RefuseRemains(const Job& job, const LayerProto& layer);

}  // namespace lionet::singa
