// CIFAR-10's binary files.
// Instruments: src/data/array/cifar.cc src/data/stored_bytes.cc
#include "fuzz/read_all.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() { return {std::string(3073, '\3'), "\x1F\x8B\x08"}; }

void Fuzz(std::string_view bytes) { InferAndRead("cifar10", bytes); }

}  // namespace lionet
