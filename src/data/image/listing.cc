#include "data/image/listing.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/image/image.h"
#include "job/excerpt.h"
#include "job/phases.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// A class may lose one picture, or one in this many, to formats that are not read.
constexpr int64_t kToleratedOneIn = 50;

// What systems, archivers and file servers leave in a folder.
bool IsLitter(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" || name == "Thumbs.db" ||
         name == "desktop.ini" || name == "lost+found";
}

bool StartsAsImage(const fs::path& path) {
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return false;
  std::array<uint8_t, kImageSignatureBytes> start{};
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(start.data()), start.size());
  return !ImageFormat(start).empty();
}

std::string WithoutEnding(const std::string& name) {
  return fs::path(name).replace_extension().string();
}

// "4 files (.gif, .heic), such as fox/0.heic".
std::string Describe(const std::vector<std::string>& names) {
  std::set<std::string> endings;
  for (const std::string& name : names) {
    const std::string ending = Ending(name);
    endings.insert(ending.empty() ? "no ending" : ending);
  }
  return fmt::format("{} ({}), such as {}", Counted(std::ssize(names), "file"),
                     Excerpt(Join({endings.begin(), endings.end()})), Excerpt(names.front()));
}

}  // namespace

std::string ImageFile::Class() const {
  const size_t slash = name.find('/');
  return slash == std::string::npos ? "" : name.substr(0, slash);
}

void ImageListing::List(bool takes_file) {
  try {
    if (std::set<fs::path> above; fs::is_directory(root_)) {
      Walk(root_, "", above);
    } else if (takes_file) {
      images_.push_back({root_.filename().string(), fs::file_size(root_)});
      root_ = root_.parent_path();
    } else {
      throw BadInput(
          "{}: this is no folder. Name one that has masks, or a folder of images for each class.",
          root_.string());
    }
  } catch (const fs::filesystem_error& error) {
    throw BadInput("{}: cannot list: {}", error.path1().string(), error.code().message());
  }
  std::ranges::sort(images_, {}, &ImageFile::name);
  std::ranges::sort(others_, {}, &ImageFile::name);
}

ImageListing::ImageListing(fs::path root) : root_(std::move(root)) { List(false); }

ImageListing::ImageListing(const ReaderRequest& request) : root_(request.path) {
  List(request.predicting);
  const auto& skipped = request.layer.store_conf().facts().skipped();
  const std::set<std::string> endings(skipped.begin(), skipped.end());
  std::erase_if(images_,
                [&](const ImageFile& file) { return endings.contains(Ending(file.name)); });
  const auto is_loose = [](const ImageFile& file) { return file.Class().empty(); };
  has_classes_ = !request.predicting && !HasMasks(request.layer.store_conf()) &&
                 !std::ranges::all_of(images_, is_loose);
  if (!has_classes_) return;
  std::ranges::copy_if(images_, std::back_inserter(loose_), is_loose);
  std::erase_if(images_, is_loose);
}

void ImageListing::Walk(const fs::path& folder, const std::string& prefix,
                        std::set<fs::path>& above) {
  // A link back to a folder above would lead on for ever.
  const fs::path real = fs::canonical(folder);
  if (!above.insert(real).second) return;
  if (!prefix.empty()) folders_.insert(ImageFile{prefix}.Class());
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (IsLitter(name)) continue;
    std::error_code broken;  // A link that leads nowhere is named when it is read.
    if (entry.is_directory(broken)) {
      Walk(entry.path(), prefix + name + "/", above);
    } else if (IsImageName(name) && !entry.is_other(broken)) {
      const uint64_t bytes = entry.file_size(broken);
      images_.push_back({prefix + name, broken ? 0 : bytes});
    } else {
      others_.push_back({prefix + name});
    }
  }
  above.erase(real);
}

std::map<std::string, ImageListing::Contents> ImageListing::ContentsByClass() const {
  std::map<std::string, Contents> classes;
  for (const std::string& folder : folders_) classes[folder];
  std::set<std::string> stems;
  for (const ImageFile& file : images_) {
    ++classes[file.Class()].images;
    if (!others_.empty()) stems.insert({file.name, WithoutEnding(file.name)});
  }
  for (const ImageFile& file : others_) {
    Contents& contents = classes[file.Class()];
    // A file named after an image is its original or its annotation: a.heic beside a.jpg or
    // a.heic.jpg, or a.jpg.pts.
    if (IsSideFileName(file.name) || stems.contains(WithoutEnding(file.name)) ||
        stems.contains(file.name)) {
      ++contents.side_files;
    } else if (IsUnreadImageName(file.name) || StartsAsImage(root_ / file.name)) {
      contents.lost.push_back(file.name);
    } else {
      contents.unknown.push_back(file.name);
    }
  }
  if (has_classes_) classes.erase("");
  return classes;
}

std::vector<std::string> ImageListing::CheckLosses(const std::vector<std::string>& classes) const {
  std::vector<std::string> passed_over;
  int64_t class_count = 0;
  for (auto& [name, contents] : ContentsByClass()) {
    const std::string folder = (name.empty() ? root_ : root_ / name).string();
    std::vector<std::string>& lost = contents.lost;
    const bool may_be_class = (has_classes_ || images_.empty()) &&
                              (classes.empty() || std::ranges::count(classes, name) > 0);
    // Without an image, a folder that is mostly side files holds annotations, and is no class.
    if (contents.images == 0 && may_be_class && lost.empty() &&
        std::ssize(contents.unknown) >= contents.side_files) {
      if (contents.unknown.empty() && classes.empty() && has_classes_) {
        throw BadInput(
            "{}: the class has no image, and without it the others would get other numbers. Fill "
            "or remove the folder, or list the classes as `class_name`.",
            folder);
      }
      lost.swap(contents.unknown);
    }
    const int64_t count = std::ssize(lost);
    if (count > 0 && (count >= contents.images ||
                      count > std::max<int64_t>(1, (count + contents.images) / kToleratedOneIn))) {
      throw BadInput(
          "{}: Lionet would read {} here, and lose {}. Convert those to {}, with that format's "
          "ending, or move them away.",
          folder, Counted(contents.images, "image"), Describe(lost), kImageFormats);
    }
    passed_over.insert(passed_over.end(), lost.begin(), lost.end());
    passed_over.insert(passed_over.end(), contents.unknown.begin(), contents.unknown.end());
    class_count += contents.images > 0 ? 1 : 0;
  }
  if (images_.empty())
    throw BadInput("{}: the folder has no {} file", root_.string(), kImageFormats);
  if (loose_.size() > 1 && std::ssize(loose_) * class_count >= std::ssize(images_)) {
    throw BadInput(
        "{}: {}, such as {}, lie in no class. Put them in a class's folder, or move them away.",
        root_.string(), Counted(std::ssize(loose_), "image"), Excerpt(loose_.front().name));
  }
  for (const ImageFile& file : loose_) passed_over.push_back(file.name);
  if (passed_over.empty()) return {};
  return {fmt::format("{}: passed over {}; it takes {}{}", root_.string(), Describe(passed_over),
                      kImageFormats, has_classes_ ? " in a folder for each class" : "")};
}

void ImageListing::LeaveOut(const DataFactsProto& facts) {
  const std::set<std::string> skipped(facts.skipped().begin(), facts.skipped().end());
  std::set<std::string> emptied;
  std::erase_if(images_, [&](const ImageFile& file) {
    if (skipped.contains(file.name)) emptied.insert(file.Class());
    return skipped.contains(file.name);
  });
  if (!has_classes_ || emptied.empty()) return;
  for (const ImageFile& file : images_) emptied.erase(file.Class());
  if (emptied.empty()) return;
  throw BadInput("{}: no image of this class can be decoded. Replace them, or remove the folder.",
                 (root_ / *emptied.begin()).string());
}

}  // namespace lionet
