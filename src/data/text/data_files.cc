#include "data/text/data_files.h"

#include <glob.h>
#include <xxhash.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/input_settings.h"
#include "data/stored_bytes.h"
#include "data/text/windows.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> EndingsOf(const StoreProto& store) {
  if (HoldsTokens(store)) return {".bin", ".npy"};
  if (store.has_tokenizer_path()) return {".jsonl", ".ndjson", ".txt"};
  return {".txt"};
}

Paths Matches(const fs::path& pattern) {
  if (std::error_code absent; fs::exists(pattern, absent)) return {pattern};
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  Paths paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

void AddFiles(const fs::path& path, const std::vector<std::string>& endings, Paths& files) {
  if (!fs::is_directory(path)) return files.push_back(path);
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    const bool wanted = entry.is_directory()
                            ? !entry.is_symlink()
                            : std::ranges::count(endings, UnzippedEnding(entry.path())) > 0;
    if (wanted && !entry.path().filename().string().starts_with('.'))
      AddFiles(entry.path(), endings, files);
  }
  if (error) throw BadInput("cannot read {}: {}", path.string(), error.message());
}

}  // namespace

Paths DataFiles(const StoreProto& store, const fs::path& beside, const std::string& where) {
  if (store.path().empty()) throw BadInput("{} has no data: set path in its store_conf", where);
  std::vector<std::string> paths = {store.path()};
  paths.insert(paths.end(), store.more_path().begin(), store.more_path().end());
  Paths all;
  std::set<fs::path> seen;
  for (const std::string& path : paths) {
    Paths matches = Matches(path);
    if (matches.empty() && !path.empty()) matches = Matches(beside / path);
    if (matches.empty()) {
      throw BadInput(
          "{}: cannot read {}: there is no such file{}. Fetch the data, or correct the path.",
          where, path,
          path.starts_with('/') ? "" : " in the working directory or beside the job file");
    }
    Paths files;
    for (const fs::path& match : matches) AddFiles(match, EndingsOf(store), files);
    if (files.empty()) {
      throw BadInput(
          "{}: {} has no file that ends in {}.{}", where, path, Join(EndingsOf(store), " or "),
          HoldsTokens(store) ? "" : " For token ids, set `tokens`, or name them as *.npy.");
    }
    std::ranges::sort(files);
    for (const fs::path& file : files) {
      RefusePipe(file);
      if (seen.insert(fs::weakly_canonical(file)).second) all.push_back(file);
    }
  }
  return all;
}

Paths DataFiles(const Job& job, const LayerProto& layer) {
  return DataFiles(layer.store_conf(), fs::path(job.source().path).parent_path(),
                   SettingPlace(job, layer, "path"));
}

uint64_t TotalBytes(const Paths& files) {
  uint64_t bytes = 0;
  for (const fs::path& file : files) bytes += RandomAccessFile(file).Size();
  return bytes;
}

uint64_t HashFiles(const Paths& files) {
  constexpr uint64_t kBlockBytes = 1 << 16;
  const uint64_t total = TotalBytes(files);
  const uint64_t stride = total > kSmallDataBytes ? total / 1024 : kBlockBytes;
  uint64_t hash = 0;
  std::vector<uint8_t> block;
  for (const fs::path& path : files) {
    const RandomAccessFile file(path);
    const uint64_t size = file.Size();
    hash += size;
    for (uint64_t at = 0; at < size; at += stride) {
      block.resize(static_cast<size_t>(std::min(kBlockBytes, size - at)));
      file.Read(at, block);
      hash = XXH3_64bits_withSeed(block.data(), block.size(), hash);
    }
  }
  return hash;
}

}  // namespace lionet
