// The "images" backend: a folder with a folder of images for each class.

#include <xxhash.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/cores.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/image/image_cut.h"
#include "data/image/listing.h"
#include "data/parallel.h"
#include "data/schema.h"
#include "data/stored_bytes.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

// Whether schema inference decodes every image, so that none can stop the job later.
bool IsCheckedWhole(const ReaderRequest& request, const ImageListing& listing) {
  uint64_t bytes = 0;
  for (const ImageFile& file : listing.images()) bytes += file.bytes;
  return request.layer.store_conf().skip_corrupt() ||
         (bytes <= kSmallDataBytes && !request.predicting);
}

int DecodeThreads(const StoreProto& store) {
  constexpr int kMostByDefault = 16;
  return store.has_decode_threads() ? store.decode_threads()
                                    : std::min(UsableThreads(), kMostByDefault);
}

std::vector<int32_t> Labels(const ImageListing& listing, const DataFactsProto& facts) {
  std::map<std::string, int32_t> numbers;
  for (int i = 0; i < facts.class_name_size(); ++i) numbers.emplace(facts.class_name(i), i);
  std::vector<int32_t> labels;
  for (const ImageFile& file : listing.images()) {
    const auto found = numbers.find(file.Class());
    if (found == numbers.end()) {
      const std::vector<std::string> known(facts.class_name().begin(), facts.class_name().end());
      throw BadInput(
          "{}: '{}' is none of the training classes ({}).{} Rename or remove the folder.",
          listing.root().string(), Excerpt(file.Class()), Excerpt(Join(known)),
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
        listing_(request),
        streams_(!IsCheckedWhole(request, listing_)) {
    listing_.LeaveOut(store_.facts());
    if (listing_.has_classes()) labels_ = Labels(listing_, store_.facts());
  }

  int64_t size() const override { return std::ssize(listing_.images()); }
  void Read(int64_t index, std::span<float> values) const override {
    cutter_.Cut(Decode(index), std::nullopt, values);
  }
  void ReadAugmented(int64_t index, RandomStream random, std::span<float> values) const override {
    cutter_.Cut(Decode(index), random, values);
  }
  bool has_labels() const override { return !labels_.empty(); }
  int32_t Label(int64_t index) const override { return labels_[static_cast<size_t>(index)]; }
  std::string Where(int64_t index) const override {
    return (listing_.root() / listing_.images()[static_cast<size_t>(index)].name).string();
  }
  int threads() const override { return DecodeThreads(store_); }
  bool streams() const override { return streams_; }

  // Of the files and not their pixels, which another version of libjpeg may round otherwise.
  uint64_t Fingerprint() const override {
    constexpr int64_t kSamples = 16;
    constexpr uint64_t kSampleBytes = 1 << 16;
    uint64_t hash = 0;
    for (const ImageFile& file : listing_.images()) {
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
    const RandomAccessFile file(Where(index));
    if (file.Size() != listing_.images()[static_cast<size_t>(index)].bytes) {
      throw BadInput(
          "{}: the image has changed since the job listed it. Leave the data as it is while a job "
          "runs.",
          file.name());
    }
    try {
      return ReadImage(file, cutter_.channels(), cutter_.least_side());
    } catch (const Error& error) {
      throw CorruptImage(error.what());
    }
  }

  const StoreProto store_;
  ImageCutter cutter_;
  ImageListing listing_;
  bool streams_;
  std::vector<int32_t> labels_;
};

// Skipping is settled here, once, so that every worker numbers the remaining images alike.
void FindCorrupt(const ImageListing& listing, Schema& schema) {
  constexpr int kMostNamed = 20;
  StoreProto& store = schema.store;
  std::vector<std::string> faults(listing.images().size());
  ForEachInParallel(std::ssize(faults), DecodeThreads(store), [&](int64_t item) {
    const auto i = static_cast<size_t>(item);
    try {
      ReadImage(RandomAccessFile(listing.root() / listing.images()[i].name), 3, 1);
    } catch (const Error& error) {
      if (!store.skip_corrupt()) throw CorruptImage(error.what());
      faults[i] = error.what();
    }
  });
  int corrupt = 0;
  for (size_t i = 0; i < faults.size(); ++i) {
    if (faults[i].empty()) continue;
    store.mutable_facts()->add_skipped(listing.images()[i].name);
    if (++corrupt <= kMostNamed) schema.notes.push_back("Skipping " + faults[i]);
  }
  if (corrupt == 0) return;
  schema.notes.push_back(fmt::format("{}: skipped {} of {}", listing.root().string(),
                                     Counted(corrupt, "corrupt image"), faults.size()));
}

void InferFolder(const ReaderRequest& request, Schema& schema) {
  OfferShape(request, {3, 224, 224}, schema.store);
  MakeCutter(request.layer, schema.store);
  ImageListing listing(request);
  DataFactsProto& facts = *schema.store.mutable_facts();
  for (std::string& note :
       listing.CheckLosses({facts.class_name().begin(), facts.class_name().end()})) {
    schema.notes.push_back(std::move(note));
  }
  if (IsCheckedWhole(request, listing)) FindCorrupt(listing, schema);
  schema.store.set_has_label(listing.has_classes());
  if (!listing.has_classes()) return;
  listing.LeaveOut(facts);
  if (facts.class_name_size() == 0) {
    std::set<std::string> classes;
    for (const ImageFile& file : listing.images()) classes.insert(file.Class());
    if (classes.size() > kMaxClasses) {
      throw BadInput("{}: it is past the limit of {} classes", listing.root().string(),
                     kMaxClasses);
    }
    facts.mutable_class_name()->Add(classes.begin(), classes.end());
  }
  Labels(listing, facts);
}

std::unique_ptr<Dataset> OpenFolder(const ReaderRequest& request) {
  return std::make_unique<ImageFolder>(request);
}

// It is not read side by side, since it spreads each batch over threads itself.
const ReaderTraits kTraits = {.endings = PictureEndings(),
                              .folder_with = "",
                              .images = true,
                              .shuffles = true,
                              .byte_pixels = true,
                              .label_advice = "Put the images in a folder for each class.",
                              .infer = InferFolder};
const Registration<Reader> kImages({"images"}, {OpenFolder, kTraits});

}  // namespace
}  // namespace lionet
