#include "data/text/text_stream.h"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "base/fail.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

constexpr size_t kBlockBytes = size_t{1} << 16;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

}  // namespace

std::string Decomposed(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return text;
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                             std::ssize(text), &bytes, UTF8PROC_DECOMPOSE);
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  return size < 0 ? text : std::string(bytes, bytes + size);
}

TextStream::TextStream(const std::filesystem::path& path, std::string encoding)
    : file_(path), encoding_(std::move(encoding)), converter_(nullptr, iconv_close) {
  if (encoding_.empty()) return;
  iconv_t converter = iconv_open("UTF-8", encoding_.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    throw BadInput(
        R"({}: there is no `encoding` "{}". Usual ones are "windows-1252" and "utf-16"; )"
        "`iconv -l` lists all.",
        file_.name(), Excerpt(encoding_));
  }
  converter_.reset(converter);
}

std::string TextStream::Next() {
  const bool first = file_.offset() == 0;
  std::string block(kBlockBytes, '\0');
  block.resize(file_.Read(block.data(), block.size()));
  if (file_.cut_short()) {
    throw BadInput("{}: the gzip file is truncated. Fetch or compress it again.", file_.name());
  }
  if (converter_) {
    block = Converted(block);
  } else if (first && (block.starts_with("\xFF\xFE") || block.starts_with("\xFE\xFF"))) {
    throw BadInput(R"({}: the text is UTF-16. Set `encoding: "utf-16"`, or save it as UTF-8.)",
                   file_.name());
  }
  if (first && block.starts_with(kByteOrderMark)) block.erase(0, kByteOrderMark.size());
  return block;
}

std::string TextStream::Converted(const std::string& bytes) {
  const bool last = bytes.size() < kBlockBytes;
  unconverted_ += bytes;
  char* in = unconverted_.data();
  size_t in_left = unconverted_.size();
  std::string text;
  std::array<char, 4096> buffer{};
  int error = E2BIG;
  // Without input, iconv writes any character that it has held back.
  const auto convert = [&](char** from) {
    char* out = buffer.data();
    size_t out_left = buffer.size();
    const size_t result = iconv(converter_.get(), from, &in_left, &out, &out_left);
    error = result == static_cast<size_t>(-1) ? errno : 0;
    text.append(buffer.data(), out);
  };
  while (error == E2BIG) convert(&in);
  if (last && error == 0) convert(nullptr);
  line_ += std::ranges::count(text, '\n');
  if (error != 0 && (error != EINVAL || last)) {
    throw BadInput(R"({}:{}: the text is not valid "{}". Set `encoding` to the file's own.)",
                   file_.name(), line_, Excerpt(encoding_));
  }
  unconverted_.erase(0, unconverted_.size() - in_left);
  return text;
}

}  // namespace lionet
