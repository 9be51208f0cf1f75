#include "data/text/text_column.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "data/text/documents.h"
#include "data/text/token_cache.h"
#include "job/limits.h"

namespace lionet {

TextColumn::TextColumn(const ReaderRequest& request) : path_(request.path) {
  const StoreProto& store = request.layer.store_conf();
  if (store.text_column_size() > 2 || !store.has_tokenizer_path() || !store.has_padding_index() ||
      store.shape_size() != 1 || store.shape(0) > kMaxTimeSteps || store.column_size() > 0) {
    throw BadInput(
        "layer '{}': one or two of `text_column` take the place of `column`. They need a "
        "`tokenizer_path`, its `padding_index`, and one `shape`: the most tokens of a record, up "
        "to {}",
        request.layer.name(), kMaxTimeSteps);
  }
  tokenizer_ = TokenizerFolder(*request.job, request.layer);
  length_ = store.shape(0);
  padding_ = store.padding_index();
}

void TextColumn::Add(const std::vector<std::string>& texts) {
  if (std::ranges::count(texts, "") > 0) ++empty_rows_;
  const std::string line = nlohmann::json(texts).dump() + "\n";
  lines_.Append({reinterpret_cast<const uint8_t*>(line.data()), line.size()});
}

void TextColumn::Tokenize() {
  const Texts texts = {lines_, length_, padding_};
  tokens_ = OpenTokens({.files = {path_}, .tokenizer = tokenizer_, .texts = &texts});
  lines_ = StoredBytes();
  for (const Document& row : tokens_->documents()) starts_.push_back(starts_.back() + row.length);
}

void TextColumn::Read(int64_t row, std::span<float> ids) const {
  std::vector<uint32_t> tokens(std::min(std::ssize(ids), starts_.at(row + 1) - starts_[row]));
  tokens_->Read(starts_[row], tokens);
  std::fill(std::ranges::copy(tokens, ids.begin()).out, ids.end(), static_cast<float>(padding_));
}

int64_t TextColumn::CountFull() const {
  return std::ranges::count(tokens_->documents(), length_, &Document::length);
}

std::vector<int32_t> UnpaddedLengths(const Dataset& records, int32_t padding_index) {
  const auto is_padding = [&](float id) { return id == static_cast<float>(padding_index); };
  std::vector<float> ids(records.FindField(kValuesField)->size);
  std::vector<int32_t> lengths;
  for (int64_t index = 0; index < records.size(); ++index) {
    records.Read(index, ids);
    const auto end = std::ranges::find_if(ids, is_padding);
    if (!std::all_of(end, ids.end(), is_padding)) {
      throw BadInput("{}: the id {} is padding, and so may come only at the end of a sequence",
                     records.Where(index), padding_index);
    }
    lengths.push_back(static_cast<int32_t>(end - ids.begin()));
  }
  return lengths;
}

}  // namespace lionet
