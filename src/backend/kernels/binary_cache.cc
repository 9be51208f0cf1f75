#include "backend/kernels/binary_cache.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <fstream>
#include <iterator>
#include <random>
#include <utility>

namespace lionet::kernels {
namespace {

constexpr size_t kDigestLength = 32;

std::string Digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

// Covers the entry's name too, so that a sound file under another's name is refused.
std::string Checksum(const std::filesystem::path& entry, std::string_view binary) {
  return Digest(entry.filename().string() + Digest(binary));
}

}  // namespace

BinaryCache::BinaryCache(std::filesystem::path folder, std::string device)
    : folder_(std::move(folder)), device_(std::move(device)) {}

std::optional<std::string> BinaryCache::Load(std::string_view source,
                                             std::string_view options) const {
  if (folder_.empty()) return std::nullopt;
  const std::filesystem::path entry = EntryPath(source, options);
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(entry, ignored)) return std::nullopt;
  std::ifstream file(entry, std::ios::binary);
  const std::string contents(std::istreambuf_iterator<char>(file), {});
  if (contents.size() <= kDigestLength) return std::nullopt;
  std::string binary = contents.substr(kDigestLength);
  if (!contents.starts_with(Checksum(entry, binary))) return std::nullopt;
  return binary;
}

void BinaryCache::Store(std::string_view source, std::string_view options,
                        std::string_view binary) const {
  if (folder_.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  const std::filesystem::path entry = EntryPath(source, options);
  // Random, as processes of several hosts may share the folder, and their ids may be equal.
  std::random_device random;
  const std::string draft = fmt::format("{}.{:08x}{:08x}", entry.string(), random(), random());
  std::ofstream file(draft, std::ios::binary);
  file << Checksum(entry, binary) << binary;
  file.close();
  if (file) std::filesystem::rename(draft, entry, error);
  std::filesystem::remove(draft, error);
}

std::filesystem::path BinaryCache::EntryPath(std::string_view source,
                                             std::string_view options) const {
  return folder_ / (Digest(Digest(device_) + Digest(options) + Digest(source)) + ".bin");
}

}  // namespace lionet::kernels
