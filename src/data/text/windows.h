// The reader of a text input. A record is a window of T + 1 tokens, which are a text's bytes or a
// file's ids: the first T as its ids and the last T as their labels or, without `has_label`, all as
// its ids. Where record r starts depends on its use:
//   evaluation         at r T, so that one pass predicts each token once
//   training           as in SINGA, the text is cut into a lane for each row of the batch, and a
//                      row's window moves T tokens down its lane each step
//   shuffled training  at r, so that windows start anywhere
#pragma once

#include <memory>
#include <string>

#include "data/text/data_files.h"
#include "job/job.h"
#include "lionet/reader.h"

namespace lionet {

// Whether the layer's file holds token ids, and not a text.
bool HoldsTokens(const StoreProto& conf);

// The bytes of the job's first text input, by index, preferring one that trains; empty without any,
// or if it reads token ids.
std::string Vocabulary(const Job& job);

// The reader without the checks that need a job. The files are read as one, and a text's bytes are
// numbered by `vocabulary`.
std::unique_ptr<Dataset> OpenWindows(const ReaderRequest& request, const Paths& files,
                                     const std::string& vocabulary);

}  // namespace lionet
