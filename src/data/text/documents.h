// The reader of a kText with a `tokenizer_path`: texts, completions and chats, which the model's
// tokenizer turns into ids (token_cache.h), and which are then packed into rows (packing.h).
#pragma once

#include <memory>

#include "data/text/tokenizer.h"
#include "job/job.h"
#include "lionet/reader.h"

namespace lionet {

// The model's folder that a text input names, which must exist.
std::filesystem::path TokenizerFolder(const Job& job, const LayerProto& layer);

// Of the documents that have something to train on. Tokens count up to the last trained one.
struct CorpusSize {
  int64_t documents = 0;
  int64_t tokens = 0;
  int64_t longest = 0;       // A `shape` of this many tokens cuts or continues no document.
  int64_t longest_chat = 0;  // Likewise, of chats and completions alone, which a shorter row cuts.
};

// For a store with `path` and `tokenizer_path`, which start at the working directory. It tokenises
// the data, unless the cache has it.
CorpusSize MeasureCorpus(const StoreProto& store);

// A record for each document, which holds only a hash of it. It is what `hold_out` splits.
std::unique_ptr<Dataset> OpenDocumentKeys(const Job& job, const LayerProto& layer);

}  // namespace lionet
