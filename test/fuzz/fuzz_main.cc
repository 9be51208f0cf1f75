// libFuzzer's entry points. FUZZ_FOLDER has the corpus, and room for scratch files.
#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "fuzz/fuzz.h"
#include "lionet/error.h"

namespace lionet {

std::filesystem::path FuzzFile(const std::string& name, std::string_view bytes) {
  const char* folder = std::getenv("FUZZ_FOLDER");
  std::filesystem::path path = std::filesystem::path(folder == nullptr ? "." : folder) / name;
  std::filesystem::create_directories(path.parent_path());
  // A file that is truncated and written again is flushed to disk; a new one is not.
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

}  // namespace lionet

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  int number = 0;
  for (const std::string& seed : lionet::FuzzSeeds()) {
    lionet::FuzzFile("corpus/seed" + std::to_string(++number), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    lionet::Fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const lionet::Error&) {
    return 0;  // A refusal is a right answer.
  }
  return 0;
}
