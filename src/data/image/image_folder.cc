// The "images" backend: a folder with a folder of images for each class, or of images whose masks
// lie under `mask_path`.

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/image/image_set.h"
#include "data/schema.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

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

class ImageFolder final : public ImageSet {
 public:
  ImageFolder(const ReaderRequest& request, ImageFiles files, std::vector<int32_t> labels,
              bool streams)
      : ImageSet(request, std::move(files), streams), labels_(std::move(labels)) {
    if (!labels_.empty()) AddField({kLabelField, DType::kInt32});
  }

  void ReadRecord(int64_t index, std::optional<RandomStream> random,
                  const RecordBuffer& record) const override {
    if (!labels_.empty()) std::ranges::fill(record.Integers(kLabelField), labels_[index]);
    ImageSet::ReadRecord(index, random, record);
  }

 private:
  std::vector<int32_t> labels_;
};

void InferFolder(const ReaderRequest& request, Schema& schema) {
  ImageListing listing(request);
  DataFactsProto& facts = *schema.store.mutable_facts();
  for (std::string& note :
       listing.CheckLosses({facts.class_name().begin(), facts.class_name().end()})) {
    schema.notes.push_back(std::move(note));
  }
  ImageFiles files = {listing.root(), listing.images()};
  if (ReadsMasks(request)) files.PairWithMasks(request, &schema.notes);
  InferImages(request, files, schema);
  schema.store.set_has_label(listing.has_classes() || ReadsMasks(request));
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
  const DataFactsProto& facts = request.layer.store_conf().facts();
  ImageListing listing(request);
  ImageFiles files = {listing.root(), listing.images()};
  if (ReadsMasks(request)) files.PairWithMasks(request, nullptr);
  const bool streams = !IsCheckedWhole(request, files.images);
  files.LeaveOut(facts);
  listing.LeaveOut(facts);
  return std::make_unique<ImageFolder>(
      request, std::move(files),
      listing.has_classes() ? Labels(listing, facts) : std::vector<int32_t>(), streams);
}

// It is not read side by side, since it spreads each batch over threads itself.
const ReaderTraits kTraits = {
    .endings = PictureEndings(),
    .folder_with = "",
    .images = true,
    .shuffles = true,
    .byte_pixels = true,
    .label_advice = "Put the images in a folder for each class, or set mask_path.",
    .infer = InferFolder};
const Registration<Reader> kImages({"images"}, {OpenFolder, kTraits});

}  // namespace
}  // namespace lionet
