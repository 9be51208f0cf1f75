#include "data/file_kind.h"

#include <system_error>

namespace lionet {

std::string Lowered(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lowered;
}

bool IsImageName(const std::filesystem::path& path) {
  const std::string ending = Lowered(path.extension().string());
  return ending == ".jpg" || ending == ".jpeg" || ending == ".jpe" || ending == ".jfif" ||
         ending == ".png";
}

std::string BackendByName(const std::filesystem::path& path) {
  std::error_code absent;
  if (std::filesystem::is_directory(path, absent)) {
    if (std::filesystem::exists(path / "data_batch_1.bin", absent)) return "cifar10";
    return std::filesystem::exists(path / "shard.dat", absent) ? "kvfile" : "images";
  }
  if (IsImageName(path)) return "images";
  std::string name = Lowered(path.filename().string());
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (name.ends_with(".csv") || name.ends_with(".tsv")) return "textfile";
  if (name.ends_with(".npy") || name.ends_with(".npz")) return "npy";
  if (has("idx") || has("ubyte")) return "idx";
  return has("_batch") || has("cifar-10") ? "cifar10" : "";
}

}  // namespace lionet
