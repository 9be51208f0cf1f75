// Packs documents into rows of a fixed length. A document of n tokens takes n - 1 places, each with
// a token as its id and the next as its label, and ends at its last trained token. A text that is
// longer than a row goes on in further rows, and any other document is cut.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/text/token_file.h"
#include "lionet/reader.h"

namespace lionet {

// The places that a document takes in rows of `length`. It is 0 if they would train nothing.
int64_t PlacesOf(const Document& document, int64_t length);

// "chats.jsonl:17".
std::string PlaceOf(const Document& document, const std::vector<std::filesystem::path>& files);

// The rows of the `chosen` documents, with the fields ids, label, segments, positions and weight.
// The longest piece goes first, each into the fullest row that has room for it.
std::unique_ptr<Dataset> PackRows(std::unique_ptr<TokenFile> tokens,
                                  std::vector<std::filesystem::path> files,
                                  const std::vector<bool>& chosen, int64_t length);

}  // namespace lionet
