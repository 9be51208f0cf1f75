// Checkpoints: Lionet's, other tools' safetensors, and SINGA's.
// Instruments: src/store/checkpoint.cc src/store/foreign_weights.cc src/store/safetensors.cc
// Instruments: src/store/tensor_source.cc
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "fuzz/fuzz.h"
#include "lionet/record.pb.h"
#include "store/checkpoint.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  const std::filesystem::path path = FuzzFile("own.safetensors", "");
  WriteCheckpoint(path, {{{"w", {{1, 2}, {3, 4}}}}, {{"step", "7"}}});
  std::ifstream own(path, std::ios::binary);

  const std::string header = R"({"a":{"dtype":"F16","shape":[2],"data_offsets":[0,4]},)"
                             R"("b":{"dtype":"F64","shape":[],"data_offsets":[4,12]}})";
  const std::string other =
      static_cast<char>(header.size()) + std::string(7, '\0') + header + "twelve bytes";

  BlobProtos singa;
  singa.add_name("0#w");
  singa.add_blob()->add_shape(1);
  singa.mutable_blob(0)->add_data(5);
  return {{std::istreambuf_iterator<char>(own), {}},
          other,
          singa.SerializeAsString(),
          R"({"weight_map":{"a":"1.safetensors"}})"};
}

void Fuzz(std::string_view bytes) {
  for (const auto& entry : ReadCheckpoint(FuzzFile("data", bytes)).tensors) {
    if (ElementCount(entry.second.shape) != std::ssize(entry.second.values)) std::abort();
  }
}

}  // namespace lionet
