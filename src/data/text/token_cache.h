// A corpus is tokenised once. The result lies in a folder of the site's cache that only this user
// can read, under a hash of the data, the tokenizer, the settings and the program that wrote it.
#pragma once

#include <memory>

#include "data/text/token_file.h"
#include "data/text/tokenizer.h"

namespace lionet {

// Starts Python only if the cache lacks the file, or has a damaged one. Of several processes that
// ask at once, one writes it and the others wait.
std::unique_ptr<TokenFile> OpenTokens(const Corpus& corpus);

}  // namespace lionet
