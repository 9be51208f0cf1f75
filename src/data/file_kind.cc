#include "data/file_kind.h"

#include <iterator>
#include <sstream>

namespace lionet {
namespace {

// Each ending stands between blanks.
constexpr const char* kImageEndings = " .bmp .jfif .jpe .jpeg .jpg .png .tif .tiff .webp ";
constexpr const char* kUnreadImageEndings =
    " .apng .arw .avif .cr2 .cr3 .dcm .dds .dicom .dng .eps .exr .fit .fits .gif .hdr"
    " .heic .heif .hif .ico .j2k .jp2 .jpf .jpx .jxl .jxr .nef .nii .orf .pam .pbm"
    " .pcx .pef .pfm .pgm .pnm .ppm .psd .qoi .raf .raw .rw2 .sgi .svg .tga .xcf ";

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

std::string UnzippedEnding(const std::filesystem::path& path) {
  return Ending(Ending(path) == ".gz" ? path.stem() : path);
}

bool IsImageName(const std::filesystem::path& path) { return HasEnding(path, kImageEndings); }

bool IsUnreadImageName(const std::filesystem::path& path) {
  return HasEnding(path, kUnreadImageEndings);
}

bool IsSideFileName(const std::filesystem::path& path) {
  return HasEnding(path,
                   " .aae .cache .conf .csv .htm .html .ini .ipynb .json .jsonl .log .md .py .rst"
                   " .safetensors .sh .toml .tsv .txt .xml .xmp .yaml .yml ");
}

std::vector<std::string> PictureEndings() {
  std::stringstream endings;
  endings << kImageEndings << kUnreadImageEndings;
  return {std::istream_iterator<std::string>(endings), {}};
}

}  // namespace lionet
