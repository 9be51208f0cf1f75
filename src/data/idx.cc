// The "idx" backend: the files of MNIST and its like, held in memory.
//
// A file is two zero bytes, the element type, the number of axes, a 32-bit size for each axis, and
// the elements in row-major order. All numbers are big-endian. The first axis counts the records.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "base/fail.h"
#include "base/text.h"
#include "data/input_stream.h"
#include "data/record_shape.h"
#include "data/values.h"
#include "lionet/layer.pb.h"
#include "lionet/reader.h"
#include "lionet/shape.h"

namespace lionet {
namespace {

template <typename T>
T LoadBigEndian(const uint8_t* bytes) {
  std::array<uint8_t, sizeof(T)> ordered{};
  std::copy_n(bytes, sizeof(T), ordered.begin());
  if constexpr (std::endian::native == std::endian::little) std::ranges::reverse(ordered);
  return std::bit_cast<T>(ordered);
}

struct ElementType {
  uint8_t code;
  size_t bytes;
  double (*load)(const uint8_t*);
  void (*decode)(const uint8_t*, std::span<float>);
  bool is_float;
};

template <typename T>
constexpr ElementType TypeOf(uint8_t code) {
  const auto decode = [](const uint8_t* bytes, std::span<float> values) {
    if constexpr (std::is_same_v<T, uint8_t>) {
      BytesToFloats(bytes, values);
    } else {
#pragma omp simd
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] = static_cast<float>(LoadBigEndian<T>(bytes + i * sizeof(T)));
      }
    }
  };
  const auto load = [](const uint8_t* bytes) -> double { return LoadBigEndian<T>(bytes); };
  return {code, sizeof(T), load, decode, std::is_floating_point_v<T>};
}

constexpr std::array kElementTypes = {TypeOf<uint8_t>(0x08), TypeOf<int8_t>(0x09),
                                      TypeOf<int16_t>(0x0B), TypeOf<int32_t>(0x0C),
                                      TypeOf<float>(0x0D),   TypeOf<double>(0x0E)};

struct Header {
  const ElementType* type;
  int64_t records;
  Shape record;  // The sizes after the first.
};

Header ReadHeader(InputStream& file) {
  std::array<uint8_t, 4> word{};
  const bool whole = file.Read(word.data(), word.size()) == word.size();
  const auto* type = std::ranges::find(kElementTypes, word[2], &ElementType::code);
  if (!whole || word[0] != 0 || word[1] != 0 || type == kElementTypes.end() || word[3] == 0) {
    throw BadInput("{}: this is not an IDX file. Check the path and store_conf's backend.",
                   file.name());
  }
  Shape sizes(word[3]);
  for (int64_t& size : sizes) {
    if (file.Read(word.data(), word.size()) < word.size()) {
      throw BadInput("{}: the file is truncated inside its header", file.name());
    }
    size = LoadBigEndian<uint32_t>(word.data());
  }
  return {type, sizes.front(), Shape(sizes.begin() + 1, sizes.end())};
}

// In floating point, since a damaged header's product may overflow any integer.
double Product(const Shape& sizes) {
  double product = 1;
  for (const int64_t size : sizes) product *= static_cast<double>(size);
  return product;
}

// The records of one file, as stored. They are kept in blocks that are allocated as the data
// arrives, so a false header costs one block and nothing is copied to grow.
class Records {
 public:
  Records(InputStream& file, const Header& header, int64_t record_size)
      : record_bytes_(static_cast<size_t>(record_size) * header.type->bytes),
        per_block_(static_cast<int64_t>(std::max<size_t>(1, kBlockBytes / record_bytes_))) {
    const uint64_t total = static_cast<uint64_t>(header.records) * record_bytes_;
    const uint64_t memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
    if (total > memory) {
      throw BadInput(
          "{}: its header promises {} records, {} in all. An IDX file is held in "
          "memory, and this host has {}. If the file is smaller, it is damaged.",
          file.name(), header.records, FormatBytes(total), FormatBytes(memory));
    }
    for (int64_t first = 0; first < header.records; first += per_block_) {
      const size_t bytes =
          static_cast<size_t>(std::min(per_block_, header.records - first)) * record_bytes_;
      const size_t read = file.Read(blocks_.emplace_back(bytes).data(), bytes);
      if (read < bytes) {
        throw BadInput("{}: the file is truncated in record {} of {}. Fetch or write it again.",
                       file.name(), first + static_cast<int64_t>(read / record_bytes_) + 1,
                       header.records);
      }
    }
    // Reading on to the end also has zlib verify its checksum.
    if (uint8_t extra = 0; file.Read(&extra, 1) > 0) {
      throw BadInput("{}: there is more data after the {} records that its header counts",
                     file.name(), header.records);
    }
    if (file.cut_short()) {
      throw BadInput("{}: the gzip file is truncated before its checksum. Fetch it again.",
                     file.name());
    }
  }

  const uint8_t* operator[](int64_t index) const {
    return &blocks_[static_cast<size_t>(index / per_block_)]
                   [static_cast<size_t>(index % per_block_) * record_bytes_];
  }

 private:
  static constexpr size_t kBlockBytes = size_t{1} << 20;

  size_t record_bytes_;
  int64_t per_block_;
  std::vector<std::vector<uint8_t>> blocks_;
};

std::vector<int32_t> ReadLabels(const std::filesystem::path& path, const std::string& data_name,
                                int64_t count) {
  InputStream file(path);
  const Header header = ReadHeader(file);
  if (Product(header.record) != 1) {
    throw BadInput(
        "{}: each record has {} values, but label_path must name a file of single labels",
        file.name(), ToString(header.record));
  }
  if (header.records != count) {
    throw BadInput("{}: there are {} labels, but {} has {} records. Check path and label_path.",
                   file.name(), header.records, data_name, count);
  }
  const Records records(file, header, 1);
  std::vector<int32_t> labels(static_cast<size_t>(count));
  for (int64_t i = 0; i < count; ++i) {
    const double number = header.type->load(records[i]);
    const auto label = ToLabel(number);
    if (!label) {
      throw BadInput("{}: record {}: the label {} is not a whole number of a class", file.name(),
                     i + 1, number);
    }
    labels[static_cast<size_t>(i)] = *label;
  }
  return labels;
}

void CheckShape(const std::string& name, const Header& header, const ReaderRequest& request) {
  const auto& sizes = request.layer.store_conf().shape();
  const Shape wanted(sizes.begin(), sizes.end());
  if (Product(header.record) != static_cast<double>(request.record_size)) {
    throw BadInput(
        "{}: each record is {}, but the shape of layer '{}' is {}. Change the shape or "
        "the path.",
        name, header.record.empty() ? "one value" : ToString(header.record), request.layer.name(),
        ToString(wanted));
  }
  // 32x32x3 has as many values as 3x32x32, and would train on scrambled images.
  Shape stored_axes = header.record;
  Shape wanted_axes = wanted;
  std::erase(stored_axes, 1);
  std::erase(wanted_axes, 1);
  if (stored_axes != wanted_axes && std::ranges::is_permutation(stored_axes, wanted_axes)) {
    throw BadInput(
        "{}: each record is {}, but the shape of layer '{}' is {}. Save the file with "
        "its axes in that order: channels, height, width.",
        name, ToString(header.record), request.layer.name(), ToString(wanted));
  }
}

class IdxDataset : public Dataset {
 public:
  IdxDataset(InputStream& file, const Header& header, const ReaderRequest& request)
      : name_(file.name()),
        type_(*header.type),
        size_(header.records),
        records_(file, header, request.record_size) {
    if (type_.is_float) {
      std::vector<float> values(static_cast<size_t>(request.record_size));
      for (int64_t i = 0; i < size_; ++i) {
        type_.decode(records_[i], values);
        if (!AllFinite(values)) {
          throw BadInput("{}: record {} holds a NaN or an infinity. Remove or replace it.", name_,
                         i + 1);
        }
      }
    }
    if (const auto& label_path = request.layer.store_conf().label_path();
        request.labelled && !label_path.empty()) {
      const std::filesystem::path path = request.resolve(label_path);
      labels_ = ReadLabels(path, name_, size_);
      name_ = path.string();
    }
  }

  int64_t size() const override { return size_; }
  void Read(int64_t index, std::span<float> values) const override {
    type_.decode(records_[index], values);
  }
  bool has_labels() const override { return !labels_.empty(); }
  int32_t Label(int64_t index) const override { return labels_[static_cast<size_t>(index)]; }
  std::string Where(int64_t index) const override {
    return fmt::format("{}: record {}", name_, index + 1);
  }

 private:
  std::string name_;  // The label file, if there is one: only labels can still be found wrong.
  const ElementType& type_;
  int64_t size_;
  Records records_;
  std::vector<int32_t> labels_;
};

std::unique_ptr<Dataset> OpenIdx(const ReaderRequest& request) {
  InputStream file(request.path);
  Header header = ReadHeader(file);
  // A mean image may be saved without an axis that counts it.
  if (!request.labelled && header.records > 1 &&
      Product(header.record) * static_cast<double>(header.records) ==
          static_cast<double>(request.record_size)) {
    header.record.insert(header.record.begin(), header.records);
    header.records = 1;
  }
  CheckShape(file.name(), header, request);
  return std::make_unique<IdxDataset>(file, header, request);
}

const Registration<Reader> kIdx({"idx"}, OpenIdx);

}  // namespace

Shape IdxRecordShape(const ReaderRequest& request) {
  InputStream file(request.path);
  const Shape record = ReadHeader(file).record;
  return record.empty() ? Shape{1} : record;
}

}  // namespace lionet
