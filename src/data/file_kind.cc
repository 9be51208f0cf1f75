#include "data/file_kind.h"

#include <system_error>

namespace lionet {
namespace {

// Each of `endings` stands between blanks.
bool HasEnding(const std::filesystem::path& path, std::string_view endings) {
  return endings.find(" " + Ending(path) + " ") != std::string_view::npos;
}

}  // namespace

std::string Lowered(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lowered;
}

std::string Ending(const std::filesystem::path& path) { return Lowered(path.extension().string()); }

bool IsImageName(const std::filesystem::path& path) {
  return HasEnding(path, " .bmp .jfif .jpe .jpeg .jpg .png .tif .tiff .webp ");
}

bool IsUnreadImageName(const std::filesystem::path& path) {
  return HasEnding(
      path,
      " .apng .arw .avif .cr2 .cr3 .dcm .dds .dicom .dng .eps .exr .fit .fits .gif .hdr"
      " .heic .heif .hif .ico .j2k .jp2 .jpf .jpx .jxl .jxr .nef .nii .orf .pam .pbm"
      " .pcx .pef .pfm .pgm .pnm .ppm .psd .qoi .raf .raw .rw2 .sgi .svg .tga .xcf ");
}

bool IsSideFileName(const std::filesystem::path& path) {
  return HasEnding(path,
                   " .aae .cache .conf .csv .htm .html .ini .ipynb .json .jsonl .log .md .py .rst"
                   " .safetensors .sh .toml .tsv .txt .xml .xmp .yaml .yml ");
}

std::string BackendByName(const std::filesystem::path& path) {
  std::error_code absent;
  if (std::filesystem::is_directory(path, absent)) {
    if (std::filesystem::exists(path / "data_batch_1.bin", absent)) return "cifar10";
    return std::filesystem::exists(path / "shard.dat", absent) ? "kvfile" : "images";
  }
  if (IsImageName(path) || IsUnreadImageName(path)) return "images";
  std::string name = Lowered(path.filename().string());
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (name.ends_with(".csv") || name.ends_with(".tsv")) return "textfile";
  if (name.ends_with(".npy") || name.ends_with(".npz")) return "npy";
  if (has("idx") || has("ubyte")) return "idx";
  return has("_batch") || has("cifar-10") ? "cifar10" : "";
}

}  // namespace lionet
