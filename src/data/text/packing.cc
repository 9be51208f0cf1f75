#include "data/text/packing.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// A stretch of one document in one row.
struct Piece {
  int64_t first;  // Among the file's tokens.
  int64_t places;
  int64_t document;
  int64_t row = 0;
};

// Best fit, decreasing. Returns the number of rows.
int64_t AssignRows(std::vector<Piece>& pieces, int64_t length) {
  std::ranges::stable_sort(pieces, std::greater(), &Piece::places);
  std::multimap<int64_t, int64_t> rows_by_room;
  int64_t rows = 0;
  for (Piece& piece : pieces) {
    const auto fullest = rows_by_room.lower_bound(piece.places);
    const bool fits = fullest != rows_by_room.end();
    const int64_t room = (fits ? fullest->first : length) - piece.places;
    piece.row = fits ? fullest->second : rows++;
    if (fits) rows_by_room.erase(fullest);
    if (room > 0) rows_by_room.emplace(room, piece.row);
  }
  std::ranges::sort(pieces, {},
                    [](const Piece& piece) { return std::pair(piece.row, piece.first); });
  return rows;
}

class PackedRows final : public Dataset {
 public:
  PackedRows(std::unique_ptr<TokenFile> tokens, std::vector<fs::path> files,
             const std::vector<bool>& chosen, int64_t length)
      : tokens_(std::move(tokens)), files_(std::move(files)), length_(length) {
    for (const char* name : {kIdsField, kLabelField, kSegmentsField, kPositionsField})
      AddField({name, DType::kInt32, length});
    AddField({kWeightField, DType::kFloat32, length});
    int64_t start = 0;
    for (int64_t index = 0; index < std::ssize(chosen); ++index) {
      const Document& document = tokens_->documents()[index];
      const int64_t places = chosen[index] ? PlacesOf(document, length) : 0;
      for (int64_t at = 0; at < places; at += length) {
        pieces_.push_back({start + at, std::min(length, places - at), index});
      }
      if (places > 0) hash_ = hash_.Fork(static_cast<uint64_t>(index));
      start += document.length;
    }
    rows_ = AssignRows(pieces_, length);
  }

  int64_t size() const override { return rows_; }
  std::string Where(int64_t index) const override {
    return "the row that starts with " +
           PlaceOf(tokens_->documents()[PiecesOf(index).front().document], files_);
  }
  uint64_t Fingerprint() const override {
    return hash_.Fork(uint64_t{tokens_->checksum()}).Fork(static_cast<uint64_t>(length_)).key();
  }

  void ReadRecord(int64_t index, std::optional<RandomStream> /*random*/,
                  const RecordBuffer& record) const override {
    const std::span ids = record.Integers(kIdsField);
    const std::span labels = record.Integers(kLabelField);
    const std::span segments = record.Integers(kSegmentsField);
    const std::span positions = record.Integers(kPositionsField);
    const std::span weights = record.Floats(kWeightField);
    int64_t at = 0;
    int32_t segment = 0;
    const auto append = [&](const std::vector<uint32_t>& tokens) {
      for (int32_t i = 0; i + 1 < std::ssize(tokens); ++i, ++at) {
        if (!ids.empty()) ids[at] = static_cast<int32_t>(tokens[i] & ~kTrainedBit);
        if (!labels.empty()) labels[at] = static_cast<int32_t>(tokens[i + 1] & ~kTrainedBit);
        if (!segments.empty()) segments[at] = segment;
        if (!positions.empty()) positions[at] = i;
        if (!weights.empty()) weights[at] = (tokens[i + 1] & kTrainedBit) != 0 ? 1 : 0;
      }
      ++segment;
    };
    std::vector<uint32_t> tokens;
    for (const Piece& piece : PiecesOf(index)) {
      tokens.resize(piece.places + 1);
      tokens_->Read(piece.first, tokens);
      append(tokens);
    }
    append(std::vector<uint32_t>(length_ - at + 1));  // The padding is a document of zeros.
  }

 private:
  std::span<const Piece> PiecesOf(int64_t row) const {
    return {std::ranges::lower_bound(pieces_, row, {}, &Piece::row),
            std::ranges::upper_bound(pieces_, row, {}, &Piece::row)};
  }

  std::unique_ptr<TokenFile> tokens_;
  std::vector<fs::path> files_;
  int64_t length_;
  std::vector<Piece> pieces_;  // By row.
  int64_t rows_ = 0;
  RandomStream hash_{0};  // Of which documents it has.
};

}  // namespace

int64_t PlacesOf(const Document& document, int64_t length) {
  if (document.end_trained == 0) return 0;
  if (document.is_text != 0) return document.end_trained - 1;
  return document.first_trained > length ? 0 : std::min(length, document.end_trained - 1);
}

std::string PlaceOf(const Document& document, const std::vector<fs::path>& files) {
  return fmt::format("{}:{}", files[document.file].string(), document.line);
}

std::unique_ptr<Dataset> PackRows(std::unique_ptr<TokenFile> tokens, std::vector<fs::path> files,
                                  const std::vector<bool>& chosen, int64_t length) {
  return std::make_unique<PackedRows>(std::move(tokens), std::move(files), chosen, length);
}

}  // namespace lionet
