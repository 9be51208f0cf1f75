// Telling a language model from other nets that read text.
#pragma once

#include "job/job.h"

namespace lionet {

// The softmax loss that compares scores with the next token; the last, of several. Null if there is
// none, or unless the phase's one input is a text.
const LayerProto* NextTokenLoss(const Job& job, Phase phase);

}  // namespace lionet
