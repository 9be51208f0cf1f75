// The "images" backend: a folder with a folder of JPEG and PNG files for each class. Files and
// classes are sorted by the bytes of their names, so every host and locale has one order.

#include <xxhash.h>

#include <algorithm>
#include <map>
#include <set>
#include <thread>

#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/image/image_cut.h"
#include "data/parallel.h"
#include "data/stored_bytes.h"
#include "data/surveyor.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

struct ImageFile {
  std::string name;  // Within the folder, with / between its parts.
  uint64_t bytes = 0;

  // The first part of its name, if it is in a folder.
  std::string Class() const {
    const size_t slash = name.find('/');
    return slash == std::string::npos ? "" : name.substr(0, slash);
  }
};

// What systems, archivers and file servers leave in a folder.
bool IsLitter(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" || name == "Thumbs.db" ||
         name == "desktop.ini";
}

struct Listing {
  explicit Listing(const ReaderRequest& request) : root(request.path) {
    if (!fs::is_directory(root)) {
      if (!request.predicting) {
        throw BadInput(
            "{}: this is no folder. Name one that has a folder of images for each class.",
            root.string());
      }
      images.push_back({root.filename().string()});
      root = root.parent_path();
      return;
    }
    try {
      Walk(root, "");
    } catch (const fs::filesystem_error& error) {
      throw BadInput("{}: cannot list: {}", error.path1().string(), error.code().message());
    }
    std::ranges::sort(images, {}, &ImageFile::name);
    const auto is_loose = [](const ImageFile& file) { return file.Class().empty(); };
    has_classes = !request.predicting && !std::ranges::all_of(images, is_loose);
    if (has_classes) {
      for (const ImageFile& file : images) {
        if (is_loose(file)) strays.insert(file.name);
      }
      std::erase_if(images, is_loose);
    }
    if (images.empty()) throw BadInput("{}: the folder has no JPEG or PNG file", root.string());
  }

  void LeaveOut(const DataFactsProto& facts) {
    const std::set<std::string> skipped(facts.skipped().begin(), facts.skipped().end());
    std::erase_if(images, [&](const ImageFile& file) { return skipped.contains(file.name); });
  }

  fs::path root;
  std::vector<ImageFile> images;
  std::set<std::string> strays;
  bool has_classes = false;

 private:
  void Walk(const fs::path& folder, const std::string& prefix) {
    // A link back to a folder above would lead on for ever.
    const fs::path real = fs::canonical(folder);
    if (!above_.insert(real).second) return;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const std::string name = entry.path().filename().string();
      if (IsLitter(name)) continue;
      std::error_code broken;  // A link that leads nowhere is named when it is read.
      if (entry.is_directory(broken)) {
        Walk(entry.path(), prefix + name + "/");
      } else if (IsImageName(name) && !entry.is_other(broken)) {
        const uint64_t bytes = entry.file_size(broken);
        images.push_back({prefix + name, broken ? 0 : bytes});
      } else {
        strays.insert(prefix + name);
      }
    }
    above_.erase(real);
  }

  std::set<fs::path> above_;
};

int DecodeThreads(const StoreProto& store) {
  constexpr int kMostByDefault = 16;
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  return store.has_decode_threads() ? store.decode_threads() : std::clamp(cores, 1, kMostByDefault);
}

std::vector<int32_t> Labels(const Listing& listing, const DataFactsProto& facts) {
  std::map<std::string, int32_t> numbers;
  for (int i = 0; i < facts.class_name_size(); ++i) numbers.emplace(facts.class_name(i), i);
  std::vector<int32_t> labels;
  for (const ImageFile& file : listing.images) {
    const auto found = numbers.find(file.Class());
    if (found == numbers.end()) {
      const std::vector<std::string> known(facts.class_name().begin(), facts.class_name().end());
      throw BadInput(
          "{}: '{}' is none of the training classes ({}).{} Rename or remove the folder.",
          listing.root.string(), Excerpt(file.Class()), Excerpt(Join(known)),
          Suggestion(file.Class(), known));
    }
    labels.push_back(found->second);
  }
  return labels;
}

Error CorruptImage(const std::string& fault) {
  return BadInput("{}. Replace or remove it, or set `skip_corrupt: true`.", fault);
}

ImageCutter MakeCutter(const LayerProto& layer, const StoreProto& store) {
  try {
    return ImageCutter(store);
  } catch (const Error& error) {
    throw BadInput("layer '{}': {}", layer.name(), error.what());
  }
}

class ImageFolder final : public Dataset {
 public:
  explicit ImageFolder(const ReaderRequest& request)
      : store_(request.layer.store_conf()),
        cutter_(MakeCutter(request.layer, store_)),
        listing_(request) {
    listing_.LeaveOut(store_.facts());
    if (listing_.has_classes) labels_ = Labels(listing_, store_.facts());
  }

  int64_t size() const override { return std::ssize(listing_.images); }
  void Read(int64_t index, std::span<float> values) const override {
    cutter_.Cut(Decode(index), std::nullopt, values);
  }
  void ReadAugmented(int64_t index, RandomStream random, std::span<float> values) const override {
    cutter_.Cut(Decode(index), random, values);
  }
  bool has_labels() const override { return !labels_.empty(); }
  int32_t Label(int64_t index) const override { return labels_[static_cast<size_t>(index)]; }
  std::string Where(int64_t index) const override {
    return (listing_.root / listing_.images[static_cast<size_t>(index)].name).string();
  }
  int threads() const override { return DecodeThreads(store_); }

  // Of the files and not their pixels, which another version of libjpeg may round otherwise.
  uint64_t Fingerprint() const override {
    constexpr int64_t kSamples = 16;
    constexpr uint64_t kSampleBytes = 1 << 16;
    uint64_t hash = 0;
    for (const ImageFile& file : listing_.images) {
      hash = XXH3_64bits_withSeed(file.name.data(), file.name.size(), hash + file.bytes);
    }
    for (int64_t i = 0; i < kSamples; ++i) {
      const RandomAccessFile file(Where(i * size() / kSamples));
      std::vector<uint8_t> start(static_cast<size_t>(std::min(file.Size(), kSampleBytes)));
      file.Read(0, start);
      hash = XXH3_64bits_withSeed(start.data(), start.size(), hash);
    }
    return hash;
  }

 private:
  Image Decode(int64_t index) const {
    try {
      return ReadImage(Where(index), cutter_.channels(), cutter_.least_side());
    } catch (const Error& error) {
      throw CorruptImage(error.what());
    }
  }

  const StoreProto store_;
  ImageCutter cutter_;
  Listing listing_;
  std::vector<int32_t> labels_;
};

// Skipping is settled here, once, so that every worker numbers the remaining images alike.
void FindCorrupt(const Listing& listing, Survey& survey) {
  constexpr int kMostNamed = 20;
  StoreProto& store = survey.store;
  std::vector<std::string> faults(listing.images.size());
  ForEachInParallel(std::ssize(faults), DecodeThreads(store), [&](int64_t item) {
    const auto i = static_cast<size_t>(item);
    try {
      ReadImage(listing.root / listing.images[i].name, 3, 1);
    } catch (const Error& error) {
      if (!store.skip_corrupt()) throw CorruptImage(error.what());
      faults[i] = error.what();
    }
  });
  DataFactsProto& facts = *store.mutable_facts();
  for (size_t i = 0; i < faults.size(); ++i) {
    if (faults[i].empty()) continue;
    facts.add_skipped(listing.images[i].name);
    if (facts.skipped_size() <= kMostNamed) survey.notes.push_back("Skipping " + faults[i]);
  }
  if (facts.skipped_size() == 0) return;
  survey.notes.push_back(fmt::format("{}: skipped {} of {}", listing.root.string(),
                                     Counted(facts.skipped_size(), "corrupt image"),
                                     faults.size()));
}

void SurveyFolder(const ReaderRequest& request, Survey& survey) {
  OfferShape(request, {3, 224, 224}, survey.store);
  MakeCutter(request.layer, survey.store);
  Listing listing(request);
  if (!listing.strays.empty()) {
    survey.notes.push_back(fmt::format(
        "{}: passed over {}, such as {}; it takes JPEG and PNG{}", listing.root.string(),
        Counted(std::ssize(listing.strays), "file"), Excerpt(*listing.strays.begin()),
        listing.has_classes ? " in a folder for each class" : ""));
  }
  uint64_t bytes = 0;
  for (const ImageFile& file : listing.images) bytes += file.bytes;
  if (survey.store.skip_corrupt() || (bytes <= kSmallDataBytes && !request.predicting)) {
    FindCorrupt(listing, survey);
  }
  survey.store.set_has_label(listing.has_classes);
  if (!listing.has_classes) return;
  DataFactsProto& facts = *survey.store.mutable_facts();
  listing.LeaveOut(facts);
  if (facts.class_name_size() == 0) {
    std::set<std::string> classes;
    for (const ImageFile& file : listing.images) classes.insert(file.Class());
    if (classes.size() > kMaxClasses) {
      throw BadInput("{}: it is past the limit of {} classes", listing.root.string(), kMaxClasses);
    }
    facts.mutable_class_name()->Add(classes.begin(), classes.end());
  }
  Labels(listing, facts);
}

const Registration<Reader> kImages({"images"}, [](const ReaderRequest& request) {
  return std::make_unique<ImageFolder>(request);
});
const Registration<Surveyor> kSurveyor({"images"}, SurveyFolder);

}  // namespace
}  // namespace lionet
