#include "data/image/image_set.h"

#include <xxhash.h>

#include <algorithm>
#include <limits>
#include <mutex>
#include <set>

#include "base/cores.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/image/mask_classes.h"
#include "data/image/pairs.h"
#include "data/parallel.h"
#include "data/schema.h"
#include "job/excerpt.h"
#include "job/phases.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

constexpr int kWholeSize = std::numeric_limits<int>::max();

int DecodeThreads(const StoreProto& store) {
  constexpr int kMostByDefault = 16;
  return store.has_decode_threads() ? store.decode_threads()
                                    : std::min(UsableThreads(), kMostByDefault);
}

Error Corrupt(const std::string& fault) {
  return BadInput("{}. Replace or remove it, or set `skip_corrupt: true`.", fault);
}

template <typename Read>
auto OrCorrupt(const Read& read) try {
  return read();
} catch (const Error& error) {
  throw Corrupt(error.what());
}

ImageCutter MakeCutter(const LayerProto& layer, const StoreProto& store) try {
  return ImageCutter(store);
} catch (const Error& error) {
  throw BadInput("layer '{}': {}", layer.name(), error.what());
}

void CheckFits(const Mask& mask, const fs::path& path, const Image& image) {
  if (mask.width == image.width && mask.height == image.height) return;
  throw BadInput("{}: the mask is {}x{}, and its image {}x{}{}", path.string(), mask.width,
                 mask.height, image.width, image.height,
                 mask.width == image.height && mask.height == image.width
                     ? " once it is turned upright, as its EXIF says"
                     : "");
}

Image LabelsIn(const Mask& mask, const fs::path& path, const StoreProto& store) try {
  return LabelsOf(mask, store);
} catch (const Error& error) {
  throw BadInput("{}: {}", path.string(), error.what());
}

std::vector<std::string> NamesOf(const std::vector<ImageFile>& files) {
  std::vector<std::string> names;
  names.reserve(files.size());
  for (const ImageFile& file : files) names.push_back(file.name);
  return names;
}

// Reads each file once, in parallel, for whatever is not yet known of them.
class Inspection {
 public:
  Inspection(const ReaderRequest& request, const ImageFiles& files, Schema& schema)
      : files_(files),
        schema_(schema),
        store_(schema.store),
        checks_images_(IsCheckedWhole(request, files.images)),
        finds_classes_(!files.masks.empty() && store_.facts().mask_class().empty()),
        faults_(files.images.size()) {
    if (!checks_images_ && !finds_classes_) return;
    ForEachInParallel(std::ssize(faults_), DecodeThreads(store_), [&](int64_t i) { Inspect(i); });
    NoteSkipped();
    if (!finds_classes_) return;
    const std::string where = store_.has_mask_path() ? store_.mask_path() : request.path.string();
    const std::string note = classes_.Conclude(where, store_);
    if (!note.empty()) schema.notes.push_back(note);
    for (const auto& [codes, example] : examples_) LabelsIn(example.second, example.first, store_);
  }

  // The size of all the masks, if they have one that a net can take whole.
  Shape DefaultShape() const {
    constexpr int kLongestSide = 512;
    const auto [height, width] = sizes_.size() == 1 ? *sizes_.begin() : std::pair(0, 0);
    if (height == 0 || std::max(height, width) > kLongestSide) return {3, 224, 224};
    return {3, height, width};
  }

 private:
  void Inspect(int64_t i) {
    std::optional<Mask> mask;
    try {
      if (!files_.masks.empty()) mask = ReadMask(files_.masks[i]);
      if (checks_images_) {
        const RandomAccessFile file(files_.root / files_.images[i].name);
        const Image image = ReadImage(file, 3, mask ? kWholeSize : 1);
        if (mask) CheckFits(*mask, files_.masks[i], image);
      }
    } catch (const Error& error) {
      if (!store_.skip_corrupt()) throw Corrupt(error.what());
      faults_[i] = error.what();
      return;
    }
    if (!mask) return;
    if (!finds_classes_) return void(LabelsIn(*mask, files_.masks[i], store_));
    const std::lock_guard lock(mutex_);
    classes_.Add(*mask);
    sizes_.emplace(mask->height, mask->width);
    // A job's own list of values may lack some, which a small stand-in for the mask will show.
    if (store_.mask_value().empty()) return;
    *mask = {static_cast<int>(mask->distinct.size()),
             1,
             mask->kind,
             mask->distinct,
             mask->palette,
             mask->distinct};
    auto& example = examples_.try_emplace(mask->distinct, files_.masks[i], *mask).first->second;
    if (files_.masks[i] < example.first) example = {files_.masks[i], *mask};
  }

  // Skipping is settled here, once, so that every worker numbers the remaining images alike.
  void NoteSkipped() {
    constexpr int kMostNamed = 20;
    int corrupt = 0;
    for (size_t i = 0; i < faults_.size(); ++i) {
      if (faults_[i].empty()) continue;
      store_.mutable_facts()->add_skipped(files_.images[i].name);
      if (++corrupt <= kMostNamed) schema_.notes.push_back("Skipping " + faults_[i]);
    }
    if (corrupt == 0) return;
    schema_.notes.push_back(fmt::format("{}: skipped {} of {}", files_.root.string(),
                                        Counted(corrupt, "corrupt image"), faults_.size()));
  }

  const ImageFiles& files_;
  Schema& schema_;
  StoreProto& store_;
  bool checks_images_;
  bool finds_classes_;
  std::vector<std::string> faults_;

  std::mutex mutex_;
  MaskClassFinder classes_;
  std::set<std::pair<int, int>> sizes_;
  std::map<std::vector<int32_t>, std::pair<fs::path, Mask>> examples_;  // By their codes.
};

}  // namespace

void ImageFiles::PairWithMasks(const ReaderRequest& request, std::vector<std::string>* notes) {
  const ImageListing listing(request.resolve(request.layer.store_conf().mask_path()));
  listing.CheckLosses({});
  // The masks may lie in a folder among the images, or beside them under names of their own.
  std::vector<std::string> names = NamesOf(listing.images());
  const fs::path folder = fs::weakly_canonical(listing.root());
  const fs::path own = fs::weakly_canonical(root);
  const bool shared = folder == own;
  const bool by_word = shared && std::ranges::any_of(names, IsNamedAsMask);
  const auto is_mask = [&](const std::string& name) {
    if (shared) return by_word ? IsNamedAsMask(name) : Ending(name) == ".png";
    return !(own / name).lexically_relative(folder).string().starts_with("..");
  };
  if (shared) std::erase_if(names, std::not_fn(is_mask));
  if (!request.layer.store_conf().has_image_column()) {
    std::erase_if(images, [&](const ImageFile& file) { return is_mask(file.name); });
  }
  if (images.empty() || names.empty()) {
    throw BadInput("{}: nothing tells its images from its masks. Give each a folder of their own.",
                   root.string());
  }
  const std::vector<int> pairs = PairByName(NamesOf(images), names);
  if (const auto alone = std::ranges::find(pairs, -1); alone != pairs.end()) {
    throw BadInput(
        "{}: {} has no mask of this name, or several; so it is with {} of {}. Name each mask as "
        "its "
        "image is, with any ending, or list both in a table.",
        (root / images[alone - pairs.begin()].name).string(), listing.root().string(),
        std::ranges::count(pairs, -1), Counted(std::ssize(images), "image"));
  }
  for (const int pair : pairs) masks.push_back(listing.root() / names[pair]);
  if (notes == nullptr || names.size() <= images.size()) return;
  notes->push_back(fmt::format("{}: passed over {} without an image", listing.root().string(),
                               Counted(std::ssize(names) - std::ssize(images), "mask")));
}

std::vector<int64_t> ImageFiles::LeaveOut(const DataFactsProto& facts) {
  const std::set<std::string> skipped(facts.skipped().begin(), facts.skipped().end());
  ImageFiles kept = {root, {}};
  std::vector<int64_t> places;
  for (int64_t i = 0; i < std::ssize(images); ++i) {
    if (skipped.contains(images[i].name)) continue;
    places.push_back(i);
    kept.images.push_back(std::move(images[i]));
    if (!masks.empty()) kept.masks.push_back(std::move(masks[i]));
  }
  *this = std::move(kept);
  return places;
}

bool ReadsMasks(const ReaderRequest& request) {
  return request.labelled && HasMasks(request.layer.store_conf());
}

StoreProto CutSettings(StoreProto store) {
  if (HasMasks(store) && !store.has_stretch() && !store.has_resize() && !store.random_crop()) {
    store.set_stretch(true);
  }
  return store;
}

bool IsCheckedWhole(const ReaderRequest& request, const std::vector<ImageFile>& images) {
  uint64_t bytes = 0;
  for (const ImageFile& file : images) bytes += file.bytes;
  return request.layer.store_conf().skip_corrupt() ||
         (bytes <= kSmallDataBytes && !request.predicting);
}

void InferImages(const ReaderRequest& request, const ImageFiles& files, Schema& schema) {
  const auto check_settings = [&] { MakeCutter(request.layer, CutSettings(schema.store)); };
  if (schema.store.shape_size() > 0) check_settings();
  OfferShape(request, Inspection(request, files, schema).DefaultShape(), schema.store);
  check_settings();
}

ImageSet::ImageSet(const ReaderRequest& request, ImageFiles files, bool streams)
    : store_(CutSettings(request.layer.store_conf())),
      cutter_(MakeCutter(request.layer, store_)),
      files_(std::move(files)),
      streams_(streams) {
  AddField({kValuesField, DType::kFloat32, request.record_size});
  if (!files_.masks.empty()) AddField({kLabelField, DType::kInt32, LabelSize(store_)});
}

void ImageSet::ReadRecord(int64_t index, std::optional<RandomStream> random,
                          const RecordBuffer& record) const {
  std::optional<Mask> mask;
  if (const std::span labels = record.Integers(kLabelField);
      !labels.empty() && !files_.masks.empty()) {
    const fs::path& path = files_.masks[index];
    mask = OrCorrupt([&] { return ReadMask(path); });
    cutter_.CutMask(LabelsIn(*mask, path, store_), random, labels);
    std::ranges::replace(labels, int32_t{kIgnoredPixel}, kIgnoredLabel);
  }
  const std::span values = record.Floats(kValuesField);
  if (values.empty()) return;
  const RandomAccessFile file(Where(index));
  if (file.Size() != files_.images[index].bytes) {
    throw BadInput(
        "{}: the image has changed since the job listed it. Leave the data as it is while a job "
        "runs.",
        file.name());
  }
  OrCorrupt([&] {
    // The cut depends on the size, so an image is not shrunk if a mask is to fit it.
    if (!HasMasks(store_)) return cutter_.ReadAndCut(file, random, values);
    const Image image = ReadImage(file, cutter_.channels(), kWholeSize);
    if (mask) CheckFits(*mask, files_.masks[index], image);
    cutter_.Cut(image, random, values);
  });
}

int ImageSet::threads() const { return DecodeThreads(store_); }

// Of the files and not their pixels, which another version of libjpeg may round otherwise.
uint64_t ImageSet::Fingerprint() const {
  constexpr int64_t kSamples = 16;
  constexpr uint64_t kSampleBytes = 1 << 16;
  uint64_t hash = 0;
  for (const ImageFile& file : files_.images) {
    hash = XXH3_64bits_withSeed(file.name.data(), file.name.size(), hash + file.bytes);
  }
  const auto add_start = [&](const fs::path& path) {
    const RandomAccessFile file(path);
    std::vector<uint8_t> start(static_cast<size_t>(std::min(file.Size(), kSampleBytes)));
    file.Read(0, start);
    hash = XXH3_64bits_withSeed(start.data(), start.size(), hash);
  };
  for (int64_t i = 0; i < kSamples; ++i) {
    add_start(Where(i * size() / kSamples));
    if (!files_.masks.empty()) add_start(files_.masks[i * size() / kSamples]);
  }
  return hash;
}

}  // namespace lionet
