// The texts of a table's rows, as the token ids of an encoder: each text or pair is one record,
// with the tokenizer's special tokens, cut to a length and padded at its end.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/text/token_file.h"
#include "lionet/reader.h"

namespace lionet {

class TextColumn {
 public:
  // Throws unless the layer has a tokenizer, a `shape` and a `padding_index`.
  explicit TextColumn(const ReaderRequest& request);

  // A row's one or two texts, in UTF-8. All rows are added, then tokenised once, and then read.
  void Add(const std::vector<std::string>& texts);
  void Tokenize();
  // The first ids of a row, with padding where it has no more.
  void Read(int64_t row, std::span<float> ids) const;

  // How many rows reach the length.
  int64_t CountFull() const;
  // How many have an empty text.
  int64_t empty_rows() const { return empty_rows_; }

 private:
  std::filesystem::path path_;
  std::filesystem::path tokenizer_;
  int32_t length_;
  int32_t padding_;
  int64_t empty_rows_ = 0;
  StoredBytes lines_;  // A list in JSON for each row.
  std::unique_ptr<TokenFile> tokens_;
  std::vector<int64_t> starts_ = {0};  // Of each row among the tokens, and then their end.
};

// How many ids of each record come before its padding. Throws if one comes after it.
std::vector<int32_t> UnpaddedLengths(const Dataset& records, int32_t padding_index);

}  // namespace lionet
