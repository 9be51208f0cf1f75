// The backends "idx" and "npy": an array of records, and a second one of their labels or targets.
// Of a .npz of several arrays, a layer reads the one that has its name, and the labels from
// "labels".

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "base/fail.h"
#include "data/array/array_file.h"
#include "data/array/npz.h"
#include "data/schema.h"
#include "data/values.h"

namespace lionet {
namespace {

void ReadFinite(const StoredBytes& body, const NumberType& type, const std::string& name,
                int64_t index, std::span<float> values) {
  const size_t bytes = values.size() * type.bytes;
  type.to_floats(body.View(static_cast<uint64_t>(index) * bytes, bytes).data(), values);
  if (type.is_float && !AllFinite(values)) {
    throw BadInput("{}: record {} holds a NaN or an infinity. Remove or replace it.", name,
                   index + 1);
  }
}

// What `label_path` holds for each record: a class or, under `target_size`, numbers to predict.
// Single targets that are all whole numbers also serve as classes.
class Answers {
 public:
  Answers(const std::filesystem::path& path, const char* format, int64_t target_size,
          const std::string& data_name, int64_t count) {
    InputStream file(path);
    name_ = file.name();
    const ArrayHeader header = ReadArrayHeader(file, format, kLabelsArray);
    if (header.RecordSize() != static_cast<double>(std::max<int64_t>(target_size, 1))) {
      throw BadInput("{}: each record has {} values, but {}", name_, ToString(header.record),
                     target_size > 0 ? fmt::format("target_size is {}", target_size)
                                     : "label_path must name a file of single labels. For numbers "
                                       "to predict, set target_size.");
    }
    if (header.records != count) {
      throw BadInput("{}: there are {} labels, but {} has {} records. Check path and label_path.",
                     name_, header.records, data_name, count);
    }
    type_ = header.type;
    body_ = ReadArrayBody(file, header);
    if (target_size <= 1) FindLabels(count, target_size == 0);
    if (target_size == 0 || body_.on_disk()) return;
    std::vector<float> targets(static_cast<size_t>(target_size));
    for (int64_t i = 0; i < count; ++i) ReadTargets(i, targets);
  }

  const std::vector<int32_t>& labels() const { return labels_; }
  void ReadTargets(int64_t index, std::span<float> targets) const {
    ReadFinite(body_, *type_, name_, index, targets);
  }

 private:
  void FindLabels(int64_t count, bool required) {
    for (uint64_t i = 0; i < static_cast<uint64_t>(count); ++i) {
      const double number = type_->Number(body_.View(i * type_->bytes, type_->bytes).data());
      const auto label = ToLabel(number);
      if (!label && !required) return labels_.clear();
      if (!label) {
        throw BadInput(
            "{}: record {}: the label {} is not a whole number of a class; for numbers to predict, "
            "set `target_size: 1`",
            name_, i + 1, number);
      }
      labels_.push_back(*label);
    }
  }

  std::string name_;
  const NumberType* type_ = nullptr;
  StoredBytes body_;
  std::vector<int32_t> labels_;
};

// NumPy's users keep images as height, width, channels.
bool IsChannelsLast(const ArrayHeader& header, const Shape& wanted) {
  return header.is_npy && wanted.size() == 3 && header.record != wanted &&
         header.record == Shape{wanted[1], wanted[2], wanted[0]};
}

Shape LongAxes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// A mean image, or one sample to predict, may be saved without an axis that counts it. New data
// must then be flat or have the record's axes: 2 rows of 10 values are no record of 20.
bool IsOneRecord(const ArrayHeader& header, const ReaderRequest& request) {
  if (request.labelled || header.records <= 1 ||
      header.RecordSize() * static_cast<double>(header.records) !=
          static_cast<double>(request.record_size)) {
    return false;
  }
  Shape axes = LongAxes(header.record);
  axes.push_back(header.records);
  return !request.predicting || axes.size() == 1 ||
         std::ranges::is_permutation(axes, LongAxes(RecordShape(request.layer.store_conf())));
}

void CheckShape(const std::string& name, const ArrayHeader& header, const ReaderRequest& request) {
  const Shape wanted = RecordShape(request.layer.store_conf());
  if (header.RecordSize() != static_cast<double>(request.record_size)) {
    throw BadInput(
        "{}: each record is {}, but the shape of layer '{}' is {}. Change the shape or "
        "the path.",
        name, header.record.empty() ? "one value" : ToString(header.record), request.layer.name(),
        ToString(wanted));
  }
  // 32x32x3 has as many values as 3x32x32, and would train on scrambled images.
  const Shape stored_axes = LongAxes(header.record);
  const Shape wanted_axes = LongAxes(wanted);
  const bool permuted =
      stored_axes != wanted_axes && std::ranges::is_permutation(stored_axes, wanted_axes);
  // So has a list of pixels, 1024x3.
  const bool lists_pixels = request.predicting && wanted_axes.size() == 3 &&
                            stored_axes.size() == 2 && stored_axes[0] != wanted[0] &&
                            stored_axes[1] == wanted[0] && stored_axes[1] != wanted[2];
  if ((permuted || lists_pixels) && !IsChannelsLast(header, wanted)) {
    throw BadInput(
        "{}: each record is {}, but the shape of layer '{}' is {}. Save the file with "
        "its axes in that order: channels, height, width.",
        name, ToString(header.record), request.layer.name(), ToString(wanted));
  }
}

class ArrayDataset final : public Dataset {
 public:
  ArrayDataset(InputStream& file, const char* format, const ReaderRequest& request) {
    ArrayHeader header = ReadArrayHeader(file, format, request.layer.name());
    where_ = name_ = file.name();
    const ArrayHeader stored = header;
    if (IsOneRecord(header, request)) {
      header.record.insert(header.record.begin(), header.records);
      header.records = 1;
    }
    CheckShape(name_, header, request);
    const StoreProto& store = request.layer.store_conf();
    if (IsChannelsLast(header, RecordShape(store))) interleaved_ = store.shape(0);
    type_ = header.type;
    size_ = header.records;
    body_ = ReadArrayBody(file, stored);
    if (type_->is_float && !streams() && size_ > 0) {
      std::vector<float> values(static_cast<size_t>(request.record_size));
      for (int64_t i = 0; i < size_; ++i) Read(i, values);
    }
    if (request.labelled && !store.label_path().empty()) {
      const std::filesystem::path path = request.resolve(store.label_path());
      answers_.emplace(path, format, store.target_size(), name_, size_);
      where_ = path.string();
    }
  }

  int64_t size() const override { return size_; }
  void Read(int64_t index, std::span<float> values) const override {
    ReadFinite(body_, *type_, name_, index, values);
    if (interleaved_ == 1) return;
    thread_local std::vector<float> pixels;
    pixels.assign(values.begin(), values.end());
    const size_t plane = values.size() / interleaved_;
    for (size_t channel = 0; channel < interleaved_; ++channel) {
      for (size_t i = 0; i < plane; ++i) {
        values[channel * plane + i] = pixels[i * interleaved_ + channel];
      }
    }
  }
  bool has_labels() const override { return answers_ && !answers_->labels().empty(); }
  int32_t Label(int64_t index) const override {
    return answers_->labels()[static_cast<size_t>(index)];
  }
  void ReadTargets(int64_t index, std::span<float> targets) const override {
    answers_->ReadTargets(index, targets);
  }
  std::string Where(int64_t index) const override {
    return fmt::format("{}: record {}", where_, index + 1);
  }
  bool streams() const override { return body_.on_disk(); }

 private:
  std::string name_;
  std::string where_;  // The label file, if there is one: only labels can still be found wrong.
  const NumberType* type_ = nullptr;
  int64_t size_ = 0;
  size_t interleaved_ = 1;  // The channels, if they are stored last.
  StoredBytes body_;
  std::optional<Answers> answers_;
};

auto OpenAs(const char* format) {
  return [format](const ReaderRequest& request) {
    InputStream file(request.path);
    return std::make_unique<ArrayDataset>(file, format, request);
  };
}

void InferArray(const ReaderRequest& request, Schema& schema) {
  InputStream file(request.path);
  const ArrayHeader header = ReadArrayHeader(file, "an IDX or .npy", request.layer.name());
  Shape shape = header.record.empty() ? Shape{1} : header.record;
  constexpr int64_t kMostChannels = 4;
  if (header.is_npy && shape.size() == 3 && shape[0] > kMostChannels && shape[2] <= kMostChannels) {
    shape = {shape[2], shape[0], shape[1]};
  }
  OfferShape(request, shape, schema.store);
}

// Whether an array starts with small fractions alone, as images do once they are divided by 255 or
// standardised. Pixels from 0 to 255 do not.
bool HoldsScaledPixels(const ReaderRequest& request) {
  constexpr size_t kSampled = size_t{1} << 18;
  constexpr float kSmall = 4;
  InputStream file(request.path);
  const NumberType& type = *ReadArrayHeader(file, "a .npy", request.layer.name()).type;
  std::vector<uint8_t> bytes(kSampled * type.bytes);
  std::vector<float> values(file.Read(bytes.data(), bytes.size()) / type.bytes);
  type.to_floats(bytes.data(), values);
  return std::ranges::all_of(values, [](float x) { return std::abs(x) < kSmall; }) &&
         std::ranges::any_of(values, [](float x) { return x != std::floor(x); });
}

void DeriveHasLabel(StoreProto& store) { store.set_has_label(store.has_label_path()); }

constexpr const char* kLabelAdvice =
    "Set label_path in its store_conf, to a file of whole numbers.";

const ReaderTraits kIdxTraits = {.name_parts = {"idx", "ubyte"},
                                 .takes_label_path = true,
                                 .quick = true,
                                 .side_by_side = true,
                                 .shuffles = true,
                                 .label_advice = kLabelAdvice,
                                 .infer = InferArray,
                                 .derive_settings = DeriveHasLabel};
const Registration<Reader> kIdx({"idx"}, {OpenAs("an IDX"), kIdxTraits});

const ReaderTraits kNpyTraits = {.endings = {".npy", ".npz"},
                                 .takes_label_path = true,
                                 .quick = true,
                                 .side_by_side = true,
                                 .shuffles = true,
                                 .any_statistics = true,
                                 .label_advice = kLabelAdvice,
                                 .infer = InferArray,
                                 .derive_settings = DeriveHasLabel,
                                 .holds_scaled_pixels = HoldsScaledPixels};
const Registration<Reader> kNpy({"npy"}, {OpenAs("a .npy"), kNpyTraits});

}  // namespace
}  // namespace lionet
