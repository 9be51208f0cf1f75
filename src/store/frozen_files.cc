#include "store/frozen_files.h"

#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "job/excerpt.h"
#include "store/safetensors.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr uint64_t kMaxIndexBytes = 64 << 20;

std::string Hash(std::string_view text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

std::string IndexName(const std::string& hash) {
  return fmt::format("{}{}.json", kFrozenPrefix, hash);
}

// What follows the hash in the name of a file that is shared with `origin`. It tells a user which
// file of theirs that is.
std::string NameEnding(const fs::path& origin) {
  constexpr size_t kMostCharacters = 100;
  std::string name = origin.filename();
  if (IsFrozenFile(origin)) return name.substr(kFrozenPrefix.size() + kHashDigits);
  std::ranges::replace_if(
      name, [](unsigned char letter) { return letter <= ' ' || letter > '~'; }, '_');
  return "-" + name.substr(name.size() - std::min(name.size(), kMostCharacters));
}

// Two files of one name have the same values in the same places.
std::string FileName(const FileTensors& tensors, const std::string& ending) {
  std::string places;
  for (const auto& [name, tensor] : tensors) {
    places += fmt::format("{} {} {} {};", name, tensor.offset, tensor.type, tensor.checksum);
  }
  return fmt::format("{}{}{}", kFrozenPrefix, Hash(places), ending);
}

void CopyBytes(const FileTensor& from, const FileTensor& to) {
  constexpr uint64_t kBlockBytes = 4 << 20;
  const uint64_t bytes = ElementCount(from.shape) * ElementBytes(from.type);
  std::vector<std::byte> block;
  for (uint64_t done = 0; done < bytes; done += block.size()) {
    block.resize(std::min(kBlockBytes, bytes - done));
    from.file->ReadAt(from.offset + done, block);
    to.file->WriteAt(to.offset + done, block);
  }
}

// Writes a safetensors file of these tensors alone, and returns its name. They lie there
// afterwards.
std::string Pack(const fs::path& folder, FileTensors& tensors, const ValuesByName& values) {
  const auto file = std::make_shared<File>(folder / "packing", O_RDWR | O_CREAT | O_EXCL);
  TensorSource packed{tensors, {}};
  file->Write(SafetensorsHeader(file->path(), packed));
  for (auto& [name, tensor] : packed.tensors) {
    const bool in_file = std::exchange(tensor.file, file) != nullptr;
    in_file ? CopyBytes(tensors.at(name), tensor) : tensor.Fill(values(name));
  }
  tensors = std::move(packed.tensors);
  Scan(tensors);
  file->Sync();
  std::string name = FileName(tensors, ".safetensors");
  file->Rename(folder / name);
  return name;
}

// A named pipe would block.
std::shared_ptr<const File> OpenPart(const fs::path& folder, const std::string& name) {
  if (!IsFrozenFile(name) || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
    throw BadInput("is corrupt: '{}' is no name for a file of its frozen weights", Excerpt(name));
  }
  if (std::error_code absent; !fs::is_regular_file(folder / name, absent)) {
    throw BadInput(
        "lacks {}, which its frozen weights need; copy or move a checkpoint's folder whole",
        (folder / name).string());
  }
  try {
    return std::make_shared<const File>(folder / name, O_RDONLY);
  } catch (const Error& error) {
    throw BadInput("cannot be read: {}", error.what());
  }
}

Error Changed(const std::string& name, const FileTensor& tensor) {
  return BadInput(
      "has lost its frozen weights: '{}' in {} has been changed or damaged, as happens if the file "
      "that the job started from is overwritten. What was trained is safe: copy the original over "
      "that file, to mend it",
      Excerpt(name), tensor.file->path().string());
}

// A double neither overflows here nor, at any size that a file can have, rounds.
void RequireWithinFile(const std::string& name, const FileTensor& tensor) {
  auto bytes = static_cast<double>(ElementBytes(tensor.type));
  for (const int64_t size : tensor.shape) bytes *= size < 1 ? NAN : static_cast<double>(size);
  if (!(bytes > 0)) throw BadInput("is corrupt: '{}' has no sound type and shape", Excerpt(name));
  if (static_cast<double>(tensor.offset) + bytes > static_cast<double>(tensor.file->Size())) {
    throw Changed(name, tensor);
  }
}

}  // namespace

FileTensors AddFrozenFiles(const UnfinishedFolder& folder, const FileTensors& tensors,
                           const ValuesByName& values) {
  std::map<const File*, FileTensors> by_file;
  for (const auto& entry : tensors) by_file[entry.second.file.get()].insert(entry);
  FileTensors added;
  for (auto& [origin, group] : by_file) {
    std::string name = origin == nullptr ? "" : FileName(group, NameEnding(origin->path()));
    if (origin == nullptr || !ShareBytes(*origin, folder.path() / name)) {
      name = Pack(folder.path(), group, values);
    }
    const auto file = std::make_shared<const File>(
        File(folder.path() / name, O_RDONLY).Reopen(folder.target() / name));
    for (auto& entry : group) entry.second.file = file;
    added.merge(group);
  }
  return added;
}

std::string AddFrozenIndex(const UnfinishedFolder& folder, const FileTensors& tensors) {
  Json index = Json::object();
  for (const auto& [name, tensor] : tensors) {
    index[name] = {{"file", tensor.file->path().filename().string()},
                   {"offset", tensor.offset},
                   {"dtype", tensor.type},
                   {"shape", tensor.shape},
                   {"xxh3", fmt::format("{:016x}", tensor.checksum)}};
  }
  std::string text;
  try {
    text = index.dump();
  } catch (const Json::type_error&) {
    throw BadInput("cannot write {}: a name is not UTF-8 text", folder.target().string());
  }
  std::string hash = Hash(text);
  const File file(folder.path() / IndexName(hash), O_WRONLY | O_CREAT | O_EXCL);
  file.Write(text);
  file.Sync();
  return hash;
}

FileTensors OpenFrozenTensors(const fs::path& folder, const std::string& hash) {
  const std::shared_ptr<const File> index = OpenPart(folder, IndexName(hash));
  std::string text(std::min(index->Size(), kMaxIndexBytes), '\0');
  index->ReadAt(0, std::as_writable_bytes(std::span(text)));
  if (Hash(text) != hash) {
    throw BadInput("is corrupt: {} does not match its checksum", IndexName(hash));
  }
  FileTensors tensors = ParseFrozenIndex(folder, text);
  VerifyFrozenTensors(tensors);
  return tensors;
}

FileTensors ParseFrozenIndex(const fs::path& folder, std::string_view text) {
  std::map<std::string, std::shared_ptr<const File>> files;
  FileTensors tensors;
  try {
    const Json index = Json::parse(text);
    for (const auto& [name, entry] : index.get_ref<const Json::object_t&>()) {
      const auto file = entry.at("file").get<std::string>();
      if (!files.contains(file)) files[file] = OpenPart(folder, file);
      tensors[name] = {entry.at("shape").get<Shape>(), entry.at("dtype").get<std::string>(),
                       files[file], entry.at("offset").get<uint64_t>(),
                       std::strtoull(entry.at("xxh3").get<std::string>().c_str(), nullptr, 16)};
      RequireWithinFile(name, tensors[name]);
    }
  } catch (const Json::exception& error) {
    throw BadInput("is corrupt: the index of its frozen weights is unsound ({:.200})",
                   error.what());
  }
  return tensors;
}

void VerifyFrozenTensors(FileTensors& tensors) {
  for (const auto& [name, tensor] : tensors) RequireWithinFile(name, tensor);
  const FileTensors expected = tensors;
  Scan(tensors);
  for (const auto& [name, tensor] : tensors) {
    if (tensor.checksum != expected.at(name).checksum) throw Changed(name, tensor);
  }
}

}  // namespace lionet
