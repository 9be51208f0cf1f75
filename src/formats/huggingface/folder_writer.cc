#include "formats/huggingface/folder_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/fail.h"
#include "store/file.h"
#include "store/safetensors.h"

namespace lionet::huggingface {
namespace {

namespace fs = std::filesystem;

void CopyBytes(const FileTensor& from, const FileTensor& to) {
  const uint64_t size = ElementCount(from.shape) * ElementBytes(from.type);
  std::vector<std::byte> buffer(std::min<uint64_t>(size, 1 << 22));
  for (uint64_t done = 0; done < size; done += buffer.size()) {
    const auto part = std::span(buffer).first(std::min<uint64_t>(buffer.size(), size - done));
    from.file->ReadAt(from.offset + done, part);
    to.file->WriteAt(to.offset + done, part);
  }
}

}  // namespace

FolderWriter::FolderWriter(const fs::path& output) {
  std::error_code error;
  target_ = fs::weakly_canonical(fs::absolute(output), error);
  if (!target_.has_filename()) target_ = target_.parent_path();
  if (IsThere(target_) && !(fs::is_directory(target_, error) && fs::is_empty(target_, error))) {
    throw BadInput("{} exists, and an export replaces nothing; remove it, or name a new folder",
                   output.string());
  }
  path_ = target_.parent_path() /
          fmt::format(".{}.unfinished-{}", target_.filename().string(), getpid());
  if (!fs::create_directory(path_, error)) {
    throw BadInput("cannot write {}: {}", output.string(),
                   error ? error.message() : path_.string() + " is in the way");
  }
}

FolderWriter::~FolderWriter() {
  std::error_code committed;
  fs::remove_all(path_, committed);
}

void FolderWriter::WriteText(const std::string& name, const std::string& text) const {
  ReplaceFile(path_ / name, {text});
}

void FolderWriter::WriteTensors(const std::string& name, const Outputs& outputs) const {
  const fs::path path = path_ / name;
  const auto file = std::make_shared<const File>(path, O_RDWR | O_CREAT | O_EXCL);
  // Hugging Face's loaders ask for this entry, which says that the layouts are PyTorch's.
  TensorSource contents{{}, {{"format", "pt"}}};
  for (const auto& [key, output] : outputs) {
    contents.tensors[key] = {output.like.shape, output.read ? "F32" : output.like.type, file};
  }
  file->Write(SafetensorsHeader(path, contents));
  for (const auto& [key, output] : outputs) {
    const FileTensor& tensor = contents.tensors.at(key);
    output.read ? tensor.Fill(output.read) : CopyBytes(output.like, tensor);
  }
  file->Sync();
}

void FolderWriter::CopyIfThere(const fs::path& source) const {
  std::error_code error;
  if (!fs::exists(source, error)) return;
  fs::copy(source, path_ / source.filename(), error);
  if (error) throw RunFailed("cannot copy {}: {}", source.string(), error.message());
}

void FolderWriter::Commit() const {
  std::error_code error;
  fs::rename(path_, target_, error);
  if (error) throw RunFailed("cannot write {}: {}", target_.string(), error.message());
}

}  // namespace lionet::huggingface
