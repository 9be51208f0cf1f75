// A tokenised corpus, as documents.py writes it, in the host's byte order:
//   header     "LIONTOK1", the counts of tokens and of documents (int64), the largest id, and the
//              CRC-32 of all that follows the header (uint32)
//   tokens     a uint32 each: its id, plus 2^31 if the loss counts its prediction
//   documents  a Document each, in the order of their tokens
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "data/stored_bytes.h"

namespace lionet {

inline constexpr uint32_t kTrainedBit = uint32_t{1} << 31;

struct Document {
  int64_t length;
  // The place of its first trained token, and that after its last. Both are 0 if it has none.
  int64_t first_trained;
  int64_t end_trained;
  uint64_t key;  // A hash of its source, which is the same under any tokenizer.
  int64_t line;
  int32_t file;
  int32_t is_text;  // Whether it may go on in further rows, as a chat may not.
};

// Only the documents are held in memory.
class TokenFile {
 public:
  // Throws if it is damaged, or is not that of a corpus with so many files.
  TokenFile(const std::filesystem::path& path, size_t files);

  // Reads all of it, unless it is large. Throws if the checksum differs.
  void Verify() const;

  const std::vector<Document>& documents() const { return documents_; }
  int64_t tokens() const { return header_.tokens; }
  int64_t largest_id() const { return header_.largest_id; }
  uint32_t checksum() const { return header_.checksum; }
  void Read(int64_t first, std::span<uint32_t> tokens) const;

 private:
  struct Header {
    char magic[8];
    int64_t tokens;
    int64_t documents;
    uint32_t largest_id;
    uint32_t checksum;
  };

  void Require(bool sound) const;

  RandomAccessFile file_;
  Header header_{};
  std::vector<Document> documents_;
};

}  // namespace lionet
