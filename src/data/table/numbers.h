// The numbers of a table, which may have a decimal point or a decimal comma, and the other mark
// between their thousands. Most can be read in only one way. One such as 1,268 or 1.268 takes the
// mark that the rest of its column shows, or else the rest of the file, or else the training file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lionet/input.pb.h"

namespace lionet {

class NumberReader {
 public:
  struct Cell {
    int64_t line = 0;
    size_t column = 0;
    std::string text;
  };

  explicit NumberReader(const StoreProto& store);

  // NaN for a word. Until Settle, an ambiguous number is read with a decimal point.
  double Read(const std::string& text, int64_t line, size_t column);

  // Chooses each column's mark, once all of the file has been read. Returns an ambiguous number if
  // nothing settles it.
  std::optional<Cell> Settle();
  // Whether Settle has changed what Read gives.
  bool changed() const { return changed_; }
  // Keeps the marks that the file uses, for other files.
  void Record(DataFactsProto& facts) const;

 private:
  // The decimal marks that numbers show, as bits.
  static constexpr int kPoint = 1;
  static constexpr int kComma = 2;

  struct Column {
    int shown = 0;
    bool by_comma = false;
    Cell ambiguous;  // The first, preferring one with a comma.
  };

  const StoreProto& store_;
  std::vector<Column> columns_;
  int shown_ = 0;
  bool groups_ = false;
  bool changed_ = false;
};

}  // namespace lionet
