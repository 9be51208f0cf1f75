// The "kvfile" backend: SINGA's record files, indexed when opened and then read from disk.
//
// Each entry is a key and a value, each led by its length as 64 little-endian bits. The key is
// ignored, and the value is a RecordProto.

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

#include "base/fail.h"
#include "base/text.h"
#include "data/values.h"
#include "lionet/layer.pb.h"
#include "lionet/reader.h"
#include "lionet/record.pb.h"

namespace lionet {
namespace {

constexpr uint64_t kMaxValueBytes = uint64_t{512} << 20;

// A file that several threads read at once, each where it likes.
class RandomAccessFile {
 public:
  explicit RandomAccessFile(const std::filesystem::path& path)
      : name_(path.string()), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) Fail();
  }
  RandomAccessFile(const RandomAccessFile&) = delete;
  RandomAccessFile& operator=(const RandomAccessFile&) = delete;
  ~RandomAccessFile() { close(descriptor_); }

  const std::string& name() const { return name_; }

  uint64_t Size() const {
    const off_t end = lseek(descriptor_, 0, SEEK_END);
    if (end < 0) Fail();
    return static_cast<uint64_t>(end);
  }

  void Read(uint64_t offset, std::span<uint8_t> bytes) const {
    while (!bytes.empty()) {
      const ssize_t count =
          pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) Fail();
      if (count == 0) throw BadInput("{}: the file was truncated while in use", name_);
      offset += static_cast<uint64_t>(count);
      bytes = bytes.subspan(static_cast<size_t>(count));
    }
  }

 private:
  [[noreturn]] void Fail() const {
    throw BadInput("{}: cannot read: {}", name_, std::generic_category().message(errno));
  }

  std::string name_;
  int descriptor_;
};

// Walks through a file in large reads.
class Scanner {
 public:
  explicit Scanner(const RandomAccessFile& file) : file_(file), size_(file.Size()) {}

  uint64_t offset() const { return offset_; }
  uint64_t left() const { return size_ - offset_; }

  // Each needs `bytes` <= left().
  void Skip(uint64_t bytes) { offset_ += bytes; }
  std::span<const uint8_t> Take(size_t bytes) {
    if (offset_ + bytes > window_start_ + window_.size()) {
      constexpr uint64_t kWindowBytes = 1 << 20;
      window_.resize(std::max(bytes, static_cast<size_t>(std::min(kWindowBytes, left()))));
      window_start_ = offset_;
      file_.Read(offset_, window_);
    }
    const auto start = static_cast<size_t>(offset_ - window_start_);
    offset_ += bytes;
    return std::span(window_).subspan(start, bytes);
  }

 private:
  const RandomAccessFile& file_;
  uint64_t size_;
  uint64_t offset_ = 0;
  uint64_t window_start_ = 0;
  std::vector<uint8_t> window_;
};

class KvDataset : public Dataset {
 public:
  KvDataset(const std::filesystem::path& path, const ReaderRequest& request)
      : file_(path), layer_(request.layer.name()), record_size_(request.record_size) {
    Scanner scanner(file_);
    RecordProto record;
    for (int64_t index = 0; scanner.left() > 0; ++index) {
      scanner.Skip(TakeLength(scanner, index));
      const auto bytes = static_cast<uint32_t>(TakeLength(scanner, index));
      const uint64_t offset = scanner.offset();
      Parse(scanner.Take(bytes), index, record);
      if (!AllFinite({record.data().data(), static_cast<size_t>(record.data_size())})) {
        throw BadInput("{} holds a NaN or an infinity. Remove or replace it.", Place(index));
      }
      if (index == 0) has_labels_ = request.labelled && record.has_label();
      if (request.labelled && record.has_label() != has_labels_) {
        throw BadInput("{} has {} label, unlike record 1. Label all records, or none.",
                       Place(index), has_labels_ ? "no" : "a");
      }
      entries_.push_back({offset, bytes, record.label()});
    }
  }

  int64_t size() const override { return static_cast<int64_t>(entries_.size()); }

  void Read(int64_t index, std::span<float> values) const override {
    // Reused, so that a thread stops allocating after its first record.
    thread_local std::vector<uint8_t> bytes;
    thread_local RecordProto record;
    const Entry& entry = entries_[static_cast<size_t>(index)];
    bytes.resize(entry.bytes);
    file_.Read(entry.offset, bytes);
    Parse(bytes, index, record);
    if (record.data_size() > 0) {
      std::copy_n(record.data().data(), values.size(), values.data());
    } else {
      BytesToFloats(reinterpret_cast<const uint8_t*>(record.pixel().data()), values);
    }
  }

  bool has_labels() const override { return has_labels_; }
  int32_t Label(int64_t index) const override { return entries_[static_cast<size_t>(index)].label; }
  std::string Where(int64_t index) const override { return Place(index); }

 private:
  struct Entry {
    uint64_t offset;  // Of the value.
    uint32_t bytes;
    int32_t label;
  };

  std::string Place(int64_t index) const {
    return fmt::format("{}: record {}", file_.name(), index + 1);
  }

  // Reads a length, and makes sure that as many bytes follow.
  uint64_t TakeLength(Scanner& scanner, int64_t index) const {
    uint64_t length = 0;
    const bool whole = scanner.left() >= sizeof(length);
    if (whole) {
      google::protobuf::io::CodedInputStream::ReadLittleEndian64FromArray(
          scanner.Take(sizeof(length)).data(), &length);
    }
    if (length > kMaxValueBytes) {
      throw BadInput("{} claims a length of {} bytes, past the limit of {}. {}", Place(index),
                     length, FormatBytes(kMaxValueBytes),
                     index == 0 ? "This is not a kvfile: check the path and store_conf's backend."
                                : "The file is damaged: write it again.");
    }
    if (!whole || length > scanner.left()) {
      throw BadInput("{} is truncated: the file ends inside it. Copy or write the file again.",
                     Place(index));
    }
    return length;
  }

  void Parse(std::span<const uint8_t> bytes, int64_t index, RecordProto& record) const {
    if (!record.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
      throw BadInput("{} is not a RecordProto. The file is damaged, or holds something else.",
                     Place(index));
    }
    const int64_t count =
        record.data_size() > 0 ? record.data_size() : static_cast<int64_t>(record.pixel().size());
    if (count != record_size_) {
      throw BadInput(
          "{} has {} values, but the shape of layer '{}' has {}. Change the shape or "
          "the data.",
          Place(index), count, layer_, record_size_);
    }
  }

  RandomAccessFile file_;
  std::string layer_;
  int64_t record_size_;
  bool has_labels_ = false;
  std::vector<Entry> entries_;
};

std::unique_ptr<Dataset> OpenKvFile(const ReaderRequest& request) {
  std::error_code ignored;
  const bool folder = std::filesystem::is_directory(request.path, ignored);
  return std::make_unique<KvDataset>(folder ? request.path / "shard.dat" : request.path, request);
}

const Registration<Reader> kKvFile({"kvfile"}, OpenKvFile);

}  // namespace
}  // namespace lionet
