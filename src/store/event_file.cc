// A file is a row of records: a 64-bit length, its checksum, an Event, and its checksum.
#include "store/event_file.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <fstream>
#include <string_view>

#include "base/fail.h"
#include "store/event.pb.h"
#include "store/file.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".lionet";
constexpr int64_t kAll = -1;  // As the step to drop from: the files go too.

// CRC-32C, rotated and offset as the format asks.
uint32_t Checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78U);
  }
  return std::rotr(~crc, 15) + 0xA282EAD8U;
}

// As the number lies in memory, which is little-endian.
std::string BytesOf(auto number) { return {reinterpret_cast<const char*>(&number), sizeof number}; }

std::string Framed(const std::string& payload) {
  const std::string length = BytesOf(uint64_t{payload.size()});
  return length + BytesOf(Checksum(length)) + payload + BytesOf(Checksum(payload));
}

// Nothing at the end, or at a record that is cut short or damaged.
std::optional<std::string> ReadPayload(std::istream& file) {
  const auto read_checked = [&](char* bytes, size_t size) {
    uint32_t checksum = 0;
    file.read(bytes, size).read(reinterpret_cast<char*>(&checksum), sizeof checksum);
    return file && checksum == Checksum({bytes, size});
  };
  constexpr uint64_t kBeyondAnyEvent = 1 << 26;
  uint64_t size = 0;
  if (!read_checked(reinterpret_cast<char*>(&size), sizeof size) || size >= kBeyondAnyEvent)
    return std::nullopt;
  std::string payload(static_cast<size_t>(size), '\0');
  return read_checked(payload.data(), payload.size()) ? std::optional(payload) : std::nullopt;
}

double Now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// It tells a TensorBoard that is watching to forget the file before.
std::string Opening() {
  tensorboard::Event version;
  version.set_wall_time(Now());
  tensorboard::Event start = version;
  version.set_file_version("brain.Event:2");
  start.mutable_session()->set_status(1);
  return Framed(version.SerializeAsString()) + Framed(start.SerializeAsString());
}

// TensorBoard reads a folder's files in the order of their names.
fs::path NewName(const fs::path& folder) {
  return folder / fmt::format("{}{:.6f}{}", kPrefix, Now(), kSuffix);
}

// The oldest first.
std::vector<fs::path> OwnFiles(const fs::path& folder) {
  std::vector<fs::path> files;
  if (!fs::is_directory(folder)) return files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kPrefix) && name.ends_with(kSuffix)) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

// The oldest file that is not empty, if any. Later ones are copies of it that were never finished.
// Files are emptied rather than removed, and the last few stay, because TensorBoard's Python reader
// never gets past a file that has vanished under it.
fs::path TidyUp(const fs::path& folder) {
  constexpr ptrdiff_t kEmptyFilesKept = 4;
  const std::vector<fs::path> files = OwnFiles(folder);
  fs::path current;
  for (auto file = files.begin(); file != files.end(); ++file) {
    if (current.empty() && !fs::is_empty(*file)) {
      current = *file;
    } else if (files.end() - file > kEmptyFilesKept) {
      fs::remove(*file);
    } else {
      fs::resize_file(*file, 0);
    }
  }
  return current;
}

}  // namespace

void EventFile::DropFrom(int64_t step) {
  std::erase_if(unwritten_, [&](const Record& record) { return record.step >= step; });
  if (drop_from_ || step <= last_step_) drop_from_ = std::min(step, drop_from_.value_or(kNever));
}

void EventFile::Add(int64_t step, const std::vector<std::pair<std::string, double>>& scalars) {
  DropFrom(step);
  tensorboard::Event event;
  event.set_wall_time(Now());
  event.set_step(step);
  for (const auto& [tag, value] : scalars) {
    tensorboard::Scalar& scalar = *event.mutable_summary()->add_scalars();
    scalar.set_tag(tag);
    scalar.set_value(static_cast<float>(value));
  }
  unwritten_.push_back({step, Framed(event.SerializeAsString())});
}

// A reader never goes back in a file, so what is kept moves to a new one. That is not written under
// another name first, which TensorBoard would read too; the old one counts until the new is whole.
void EventFile::KeepOnlyBefore(int64_t step) {
  if (step == kAll) {
    for (const fs::path& file : OwnFiles(folder_)) fs::remove(file);
  }
  const fs::path old = TidyUp(folder_);
  std::string kept;
  int64_t last_step = -1;
  std::ifstream records(old, std::ios::binary);
  while (const std::optional<std::string> payload = ReadPayload(records)) {
    tensorboard::Event event;
    if (!event.ParseFromString(*payload) || event.step() >= step) break;
    if (!event.has_summary()) continue;
    kept += Framed(*payload);
    last_step = event.step();
  }
  path_.clear();
  if (!kept.empty()) {
    const fs::path next = NewName(folder_);
    const File file(next, O_WRONLY | O_CREAT | O_EXCL);
    kept.insert(0, Opening());
    file.Write(kept);
    file.Sync();
    path_ = next;
  }
  if (!old.empty()) fs::resize_file(old, 0);
  whole_bytes_ = kept.size();
  last_step_ = last_step;
}

void EventFile::Flush() {
  try {
    if (!drop_from_ && !path_.empty() && !fs::exists(path_)) drop_from_ = kNever;
    if (drop_from_) KeepOnlyBefore(*drop_from_);
    drop_from_.reset();
    if (unwritten_.empty()) return;
    if (path_.empty()) {
      fs::create_directories(folder_);
      path_ = NewName(folder_);
    }
    const File file(path_, O_WRONLY | O_CREAT | O_APPEND);
    if (fs::file_size(path_) > whole_bytes_) fs::resize_file(path_, whole_bytes_);
    for (; !unwritten_.empty(); unwritten_.pop_front()) {
      const std::string bytes = (whole_bytes_ == 0 ? Opening() : "") + unwritten_.front().bytes;
      last_step_ = unwritten_.front().step;  // A reader may see even a part of it.
      file.Write(bytes);
      whole_bytes_ += bytes.size();
    }
  } catch (const fs::filesystem_error& error) {
    throw RunFailed("cannot write {}: {}", error.path1().string(), error.code().message());
  }
}

}  // namespace lionet
