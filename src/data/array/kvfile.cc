// The "kvfile" backend: SINGA's record files, which are read from disk.
//
// Each entry is a key and a value, each led by its length as 64 little-endian bits. The key is
// ignored, and the value is a RecordProto.

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <system_error>
#include <vector>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/schema.h"
#include "data/stored_bytes.h"
#include "data/values.h"
#include "lionet/record.pb.h"

namespace lionet {
namespace {

constexpr uint64_t kMaxValueBytes = uint64_t{512} << 20;
constexpr const char* kShard = "shard.dat";  // The file that a folder stands for.
constexpr size_t kLengthBytes = sizeof(uint64_t);

uint64_t LoadLength(const uint8_t* bytes) {
  uint64_t length = 0;
  google::protobuf::io::CodedInputStream::ReadLittleEndian64FromArray(bytes, &length);
  return length;
}

// Where the entries of a file lie.
class KvFile {
 public:
  explicit KvFile(const std::filesystem::path& path) : file_(Shard(path)), bytes_(file_.Size()) {
    if (!empty()) stride_ = EntryEnd(0, 0);
  }

  bool empty() const { return bytes_ == 0; }
  bool large() const { return bytes_ > kSmallDataBytes; }
  std::string Place(int64_t index) const {
    return fmt::format("{}: record {}", file_.name(), index + 1);
  }

  // Finds every entry, and returns their number. Until then, only the first can be read.
  int64_t Index() {
    if (large() && AllAlike()) return static_cast<int64_t>(bytes_ / stride_);
    while (starts_.back() < bytes_) {
      starts_.push_back(EntryEnd(starts_.back(), std::ssize(starts_) - 1));
    }
    return std::ssize(starts_) - 1;
  }

  // Valid until this thread's next call.
  const RecordProto& Record(int64_t index) const {
    // Reused, so that a thread stops allocating after its first record.
    thread_local std::vector<uint8_t> entry;
    thread_local RecordProto record;
    const auto i = static_cast<size_t>(index);
    const bool listed = starts_.size() > 1;
    entry.resize(static_cast<size_t>(listed ? starts_[i + 1] - starts_[i] : stride_));
    file_.Read(listed ? starts_[i] : static_cast<uint64_t>(index) * stride_, entry);
    const uint64_t room = entry.size() - 2 * kLengthBytes;
    const uint64_t key = LoadLength(entry.data());
    if (key > room || LoadLength(entry.data() + kLengthBytes + key) != room - key ||
        !record.ParseFromArray(entry.data() + 2 * kLengthBytes + key,
                               static_cast<int>(room - key))) {
      throw BadInput("{} is not a RecordProto. The file is damaged, or holds something else.",
                     Place(index));
    }
    return record;
  }

 private:
  static std::filesystem::path Shard(const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::is_directory(path, ignored) ? path / kShard : path;
  }

  // The 8 bytes at `offset`, read together with those after them unless entries are long.
  uint64_t LengthAt(uint64_t offset) {
    if (offset < window_start_ || offset + kLengthBytes > window_start_ + window_.size()) {
      constexpr uint64_t kPage = 1 << 12;
      const uint64_t ahead = stride_ > 4 * kPage ? kPage : 16 * kPage;
      window_.resize(static_cast<size_t>(std::min(ahead, bytes_ - offset)));
      window_start_ = offset;
      file_.Read(offset, window_);
    }
    return LoadLength(&window_[static_cast<size_t>(offset - window_start_)]);
  }

  // Makes sure that the file has as many bytes as the entry's lengths claim.
  uint64_t EntryEnd(uint64_t offset, int64_t index) {
    for (int part = 0; part < 2; ++part) {
      const bool whole = bytes_ - offset >= kLengthBytes;
      const uint64_t length = whole ? LengthAt(offset) : 0;
      if (length > kMaxValueBytes) {
        throw BadInput("{} claims a length of {} bytes, past the limit of {}. {}", Place(index),
                       length, FormatBytes(kMaxValueBytes),
                       index == 0 ? "This is not a kvfile: check the path and store_conf's backend."
                                  : "The file is damaged: write it again.");
      }
      if (!whole || length > bytes_ - offset - kLengthBytes) {
        throw BadInput("{} is truncated: the file ends inside it. Copy or write the file again.",
                       Place(index));
      }
      offset += kLengthBytes + length;
    }
    return offset;
  }

  // Whether entries throughout the file lie where they would if all had the lengths of the first.
  // One that is longer or shorter would move all after it. Record() checks the others.
  bool AllAlike() {
    constexpr uint64_t kProbes = 256;
    if (bytes_ % stride_ != 0) return false;
    const uint64_t key = LengthAt(0);
    for (uint64_t probe = 1; probe <= kProbes; ++probe) {
      const uint64_t start = (bytes_ / stride_ - 1) * probe / kProbes * stride_;
      if (LengthAt(start) != key ||
          LengthAt(start + kLengthBytes + key) != stride_ - key - 2 * kLengthBytes) {
        return false;
      }
    }
    return true;
  }

  RandomAccessFile file_;
  uint64_t bytes_;
  uint64_t stride_ = 0;                 // The bytes of the first entry.
  std::vector<uint64_t> starts_ = {0};  // Of each entry, and the end; unless all are alike.
  uint64_t window_start_ = 0;
  std::vector<uint8_t> window_;
};

int64_t ValueCount(const RecordProto& record) {
  return record.data_size() > 0 ? record.data_size() : std::ssize(record.pixel());
}

class KvDataset final : public Dataset {
 public:
  explicit KvDataset(const ReaderRequest& request)
      : file_(request.path),
        layer_(request.layer.name()),
        record_size_(request.record_size),
        size_(file_.Index()),
        labelled_(request.labelled),
        has_labels_(labelled_ && size_ > 0 && file_.Record(0).has_label()) {
    for (int64_t index = 0; index < (streams() ? 1 : size_); ++index) {
      labels_.push_back(Checked(index).label());
    }
  }

  int64_t size() const override { return size_; }

  void Read(int64_t index, std::span<float> values) const override {
    const RecordProto& record = Checked(index);
    if (record.data_size() > 0) {
      std::copy_n(record.data().data(), values.size(), values.data());
    } else {
      ConvertNumbers<uint8_t, float>(record.pixel().data(), values.size(), values.data());
    }
  }

  bool has_labels() const override { return has_labels_; }
  int32_t Label(int64_t index) const override {
    return streams() ? Checked(index).label() : labels_[static_cast<size_t>(index)];
  }
  std::string Where(int64_t index) const override { return file_.Place(index); }
  bool streams() const override { return file_.large(); }

 private:
  const RecordProto& Checked(int64_t index) const {
    const RecordProto& record = file_.Record(index);
    if (ValueCount(record) != record_size_) {
      throw BadInput(
          "{} has {} values, but the shape of layer '{}' has {}. Change the shape or "
          "the data.",
          Where(index), ValueCount(record), layer_, record_size_);
    }
    if (!AllFinite({record.data().data(), static_cast<size_t>(record.data_size())})) {
      throw BadInput("{} holds a NaN or an infinity. Remove or replace it.", Where(index));
    }
    if (labelled_ && record.has_label() != has_labels_) {
      throw BadInput("{} has {} label, unlike record 1. Label all records, or none.", Where(index),
                     has_labels_ ? "no" : "a");
    }
    return record;
  }

  KvFile file_;
  std::string layer_;
  int64_t record_size_;
  int64_t size_;
  bool labelled_;
  bool has_labels_;
  std::vector<int32_t> labels_;
};

// The first record's own shape, where that has as many values as it does.
void InferKvFile(const ReaderRequest& request, Schema& schema) {
  const KvFile file(request.path);
  if (file.empty()) throw BadInput("{} holds no records", request.path.string());
  const RecordProto& record = file.Record(0);
  double product = 1;
  for (const int32_t size : record.shape()) product *= std::max(size, 0);
  const bool fits = record.shape_size() > 0 && product == static_cast<double>(ValueCount(record));
  OfferShape(request,
             fits ? Shape(record.shape().begin(), record.shape().end()) : Shape{ValueCount(record)},
             schema.store);
}

std::unique_ptr<Dataset> OpenKvFile(const ReaderRequest& request) {
  return std::make_unique<KvDataset>(request);
}

const ReaderTraits kTraits = {
    .folder_with = kShard, .quick = true, .side_by_side = true, .infer = InferKvFile};
const Registration<Reader> kKvFile({"kvfile"}, {OpenKvFile, kTraits});

}  // namespace
}  // namespace lionet
