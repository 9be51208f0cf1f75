// SINGA's record files.
// Instruments: src/data/array/kvfile.cc src/data/stored_bytes.cc
#include "data/array/kvfile_entry.h"
#include "fuzz/read_all.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  // A RecordProto of shape 2, label 1 and two pixels; and one of a float.
  const std::string pixels = KvfileEntry("key", "\x08\2\x10\1\x1A\2\7\7");
  return {pixels + pixels, KvfileEntry("", "\x22\4????")};
}

void Fuzz(std::string_view bytes) { InferAndRead("kvfile", bytes); }

}  // namespace lionet
