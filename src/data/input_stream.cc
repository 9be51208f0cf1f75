#include "data/input_stream.h"

#include <zlib.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/fail.h"

namespace lionet {

InputStream::InputStream(const std::filesystem::path& path)
    : name_(path.string()), file_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (file_ == nullptr) {
    throw BadInput("{}: cannot open: {}", name_, std::generic_category().message(errno));
  }
  gzbuffer(file_.get(), 1 << 17);
}

InputStream::InputStream(std::string name, std::function<size_t(void*, size_t)> source)
    : name_(std::move(name)), file_(nullptr, gzclose), source_(std::move(source)) {}

size_t InputStream::Read(void* to, size_t bytes) {
  const size_t count = source_ ? source_(to, bytes) : gzfread(to, 1, bytes, file_.get());
  offset_ += count;
  if (source_) return count;
  int status = Z_OK;
  const char* reason = gzerror(file_.get(), &status);  // It starts with the path.
  if (status == Z_DATA_ERROR) {
    throw BadInput("{}. The gzip file is damaged: fetch or compress it again.", reason);
  }
  if (status != Z_OK && status != Z_BUF_ERROR) throw BadInput("cannot read {}", reason);
  return count;
}

std::optional<uint64_t> InputStream::BytesLeft() const {
  std::error_code not_plain;
  const uint64_t size = std::filesystem::file_size(name_, not_plain);
  if (source_ || not_plain || size < offset_ || gzdirect(file_.get()) == 0) return std::nullopt;
  return size - offset_;
}

bool InputStream::cut_short() const {
  int status = Z_OK;
  if (!source_) gzerror(file_.get(), &status);
  return status == Z_BUF_ERROR;
}

void RefusePipe(const std::filesystem::path& path) {
  if (std::error_code absent; !std::filesystem::is_other(path, absent)) return;
  throw BadInput("{}: this is a pipe or a device, and it would be read twice. Save it as a file.",
                 path.string());
}

}  // namespace lionet
