#include "data/text/token_file.h"

#include <zlib.h>

#include <algorithm>
#include <string_view>

#include "base/fail.h"

namespace lionet {
namespace {

static_assert(sizeof(Document) == 48);

template <typename T>
std::span<uint8_t> BytesOf(T* items, size_t count) {
  return {reinterpret_cast<uint8_t*>(items), count * sizeof(T)};
}

}  // namespace

TokenFile::TokenFile(const std::filesystem::path& path, size_t files) : file_(path) {
  file_.Read(0, BytesOf(&header_, 1));
  const uint64_t body = file_.Size() - sizeof header_;
  const auto tokens = static_cast<uint64_t>(header_.tokens);
  Require(std::string_view(header_.magic, sizeof header_.magic) == "LIONTOK1" &&
          tokens <= body / sizeof(uint32_t));
  const uint64_t table = body - tokens * sizeof(uint32_t);
  documents_.resize(table / sizeof(Document));
  Require(table % sizeof(Document) == 0 && std::ssize(documents_) == header_.documents);
  file_.Read(file_.Size() - table, BytesOf(documents_.data(), documents_.size()));
  int64_t left = header_.tokens;
  for (const Document& document : documents_) {
    Require(document.first_trained >= 0 && document.end_trained <= document.length &&
            (document.first_trained == 0 ? document.end_trained == 0
                                         : document.first_trained < document.end_trained) &&
            document.length <= left && static_cast<size_t>(document.file) < files);
    left -= document.length;
  }
  Require(left == 0);
}

void TokenFile::Verify() const {
  const uint64_t size = file_.Size();
  if (size > kSmallDataBytes) return;
  uLong sum = 0;
  std::vector<uint8_t> block;
  for (uint64_t at = sizeof header_; at < size; at += block.size()) {
    block.resize(std::min<uint64_t>(size - at, 1 << 20));
    file_.Read(at, block);
    sum = crc32_z(sum, block.data(), block.size());
  }
  Require(sum == header_.checksum);
}

void TokenFile::Read(int64_t first, std::span<uint32_t> tokens) const {
  file_.Read(sizeof header_ + first * sizeof(uint32_t), BytesOf(tokens.data(), tokens.size()));
}

void TokenFile::Require(bool sound) const {
  if (!sound) throw BadInput("{}: the file of tokens is damaged; delete it", file_.name());
}

}  // namespace lionet
