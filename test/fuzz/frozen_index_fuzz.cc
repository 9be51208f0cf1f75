// The index of a checkpoint's frozen weights.
// Instruments: src/store/frozen_files.cc src/store/checkpoint_folder.cc src/store/tensor_source.cc
#include "fuzz/fuzz.h"
#include "store/frozen_files.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  return {R"({"w":{"dtype":"BF16","file":"frozen-0123456789abcdef-model.safetensors","offset":4,)"
          R"("shape":[2,3],"xxh3":"0123456789abcdef"}})"};
}

void Fuzz(std::string_view bytes) {
  const std::filesystem::path file =
      FuzzFile("frozen-0123456789abcdef-model.safetensors", "it has 16 bytes.");
  FileTensors tensors = ParseFrozenIndex(file.parent_path(), bytes);
  VerifyFrozenTensors(tensors);
}

}  // namespace lionet
