#include "support/files.h"

#include <cstdlib>
#include <fstream>
#include <iterator>

#include "base/fail.h"
#include "build_facts.h"

namespace lionet {

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "lionet-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw RunFailed("cannot create {}", pattern);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempDir::Write(const std::filesystem::path& name,
                                     std::string_view bytes) const {
  std::filesystem::path path = path_ / name;
  std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes << std::flush)) throw RunFailed("cannot write {}", path.string());
  return path;
}

std::string FileContents(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw RunFailed("cannot read {}", path.string());
  return {std::istreambuf_iterator<char>(file), {}};
}

std::filesystem::path SourceDir() { return LIONET_SOURCE_DIR; }

std::filesystem::path SharedDir() { return SourceDir().parent_path() / "shared"; }

}  // namespace lionet
