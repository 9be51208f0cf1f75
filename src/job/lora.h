// Which layers the net's `lora` gives a low-rank adapter.
#pragma once

#include "job/job.h"

namespace lionet {

bool HasAdapter(const NetProto& net, const LayerProto& layer);
// The factor of an adapter's product.
float LoraScale(const LoraProto& conf);
// Throws if a pattern names no layer that can have one.
void CheckLora(const Job& job);

}  // namespace lionet
