// The cached file of a corpus's tokens, and the rows that are packed from it.
// Instruments: src/data/text/token_file.cc src/data/text/packing.cc src/data/stored_bytes.cc
#include "data/text/packing.h"
#include "fuzz/read_all.h"

namespace lionet {
namespace {

template <typename T, size_t Count>
std::string BytesOf(const T (&items)[Count]) {
  return {reinterpret_cast<const char*>(items), sizeof items};
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  const int64_t header[] = {9, 2, 7};
  const uint32_t tokens[] = {1, 2, 3 | kTrainedBit, 4, 5, 6, 7, 1, 2 | kTrainedBit};
  const Document documents[] = {{3, 2, 3, 0, 1, 0, 0}, {6, 1, 6, 0, 2, 1, 1}};
  return {"LIONTOK1" + BytesOf(header) + BytesOf(tokens) + BytesOf(documents)};
}

void Fuzz(std::string_view bytes) {
  const std::filesystem::path path = FuzzFile("data", bytes);
  auto tokens = std::make_unique<TokenFile>(path, 2);
  const std::vector<bool> chosen(tokens->documents().size(), true);
  ReadAll(*PackRows(std::move(tokens), {"a", "b"}, chosen, 4));
  TokenFile(path, 2).Verify();
}

}  // namespace lionet
