#include "data/array/npz.h"

#include <zip.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <string_view>

#include "base/fail.h"
#include "base/text.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

constexpr std::string_view kEnding = ".npy";

using Archive = std::shared_ptr<zip_t>;

Error Damaged(const std::string& name, const std::string& reason) {
  return BadInput("{}: cannot read the .npz: {}. Fetch it again, or save it with numpy.savez.",
                  name, reason);
}

Archive Open(const std::filesystem::path& path) {
  int code = 0;
  if (zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, &code)) return {archive, zip_discard};
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  throw Damaged(path.string(), reason);
}

std::vector<std::string> Names(const Archive& archive, const std::filesystem::path& path) {
  std::vector<std::string> names;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* found = zip_get_name(archive.get(), static_cast<zip_uint64_t>(i), 0);
    const std::string_view name = found == nullptr ? "" : found;
    if (name.ends_with(kEnding)) names.emplace_back(name.substr(0, name.size() - kEnding.size()));
  }
  if (names.empty()) {
    throw BadInput("{}: this zip archive holds no array. Save a .npz with numpy.savez.",
                   path.string());
  }
  return names;
}

}  // namespace

bool IsNpz(const std::filesystem::path& path) {
  // A look into a pipe would take its bytes.
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return false;
  std::string magic(4, '\0');
  std::ifstream(path, std::ios::binary).read(magic.data(), std::ssize(magic));
  return magic == "PK\3\4" || magic == "PK\5\6";  // The second is an archive with no entry.
}

std::vector<std::string> NpzNames(const std::filesystem::path& path) {
  return Names(Open(path), path);
}

InputStream OpenNpzArray(const std::filesystem::path& path, const std::string& name) {
  const Archive archive = Open(path);
  const std::vector<std::string> names = Names(archive, path);
  const std::string& chosen = names.size() == 1 ? names.front() : name;
  if (std::ranges::count(names, chosen) != 1) {
    throw BadInput("{}: it holds the arrays {}. Save one array alone{}.", path.string(),
                   Excerpt(Join(names)), name.empty() ? "" : ", or name just one '" + name + "'");
  }
  const std::string title = fmt::format("{}[{}]", path.string(), Excerpt(chosen));
  zip_file_t* opened = zip_fopen(archive.get(), (chosen + std::string(kEnding)).c_str(), 0);
  if (opened == nullptr) throw Damaged(title, zip_strerror(archive.get()));
  // The deleter keeps the archive open for as long as its entry is.
  const std::shared_ptr<zip_file_t> entry(opened,
                                          [archive](zip_file_t* file) { zip_fclose(file); });
  return {title, [entry, title](void* to, size_t bytes) {
            size_t count = 0;
            while (count < bytes) {
              const zip_int64_t more =
                  zip_fread(entry.get(), static_cast<char*>(to) + count, bytes - count);
              if (more < 0) throw Damaged(title, zip_file_strerror(entry.get()));
              if (more == 0) break;
              count += static_cast<size_t>(more);
            }
            return count;
          }};
}

}  // namespace lionet
