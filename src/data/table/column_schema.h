// Whether a column of a training table holds numbers, words or dates; the words; and the mean and
// deviation. A first pass finds how the file spells its values, and a second collects them.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "data/table/dates.h"
#include "data/table/table_file.h"

namespace lionet {

class ColumnSchema {
 public:
  enum class Role { kFeature, kLabel, kTarget };

  ColumnSchema(TableFile& file, const StoreProto& store, size_t column, Role role);

  // The first pass.
  void Scan(const CsvRow& row);
  void ClaimMarks(bool expects_gaps);
  // The second pass.
  void Add(const CsvRow& row);
  // Decides what the column holds, and throws unless that is plain.
  void Conclude();
  // A word in one or two rows that is a slip away from one twenty times as common, or a class that
  // looks like a list of others. Either may be meant, so it is only pointed out.
  void NoteDoubts(std::vector<std::string>& notes) const;

  // Any further pass, for the mean and deviation of fewer rows.
  void ForgetNumbers() { moments_ = {}; }
  void Measure(const CsvRow& row);

  size_t column() const { return column_; }
  bool has_dates() const { return is_declared_date_ || 2 * dates_ > scanned_; }
  bool has_numbers() const { return words_.empty(); }
  // What stands between the names in a column of several labels.
  std::string LabelSeparators() const;
  // As numbers if all are, and otherwise by their bytes.
  std::vector<std::string> SortedWords() const;
  ColumnFactsProto Facts(bool standardize) const;

 private:
  // Welford's running mean and sum of squared differences.
  struct Moments {
    void Add(double number);

    int64_t count = 0;
    double mean = 0;
    double squares = 0;
  };
  struct Sighting {
    int64_t line = 0;
    std::string text;
  };
  struct Word {
    int64_t first_line;
    int64_t rows;
  };

  bool HasLists() const { return role_ == Role::kLabel && store_->multi_label(); }
  bool TakesWords() const { return role_ == Role::kLabel || declared_ || names_series_; }
  bool WordsRecur() const;
  template <typename Test>
  bool AnyWord(const Test& test) const;
  Error Holds(const Sighting& at, const std::string& rest) const;
  void AddValue(int64_t line, const std::string& text, double number);
  bool NumbersAreCodes() const;
  void RespellWholeNumbers();
  void CheckWords() const;
  void CheckAreCategories() const;

  TableFile* file_;
  const StoreProto* store_;
  size_t column_;
  Role role_;
  bool declared_;  // As a `category_column`.
  bool names_series_;
  bool is_declared_date_;

  std::set<std::string> marks_;   // Such as NA.
  std::set<std::string> sample_;  // The first of its other words.
  bool padded_ = false;           // Whether a number has a leading zero.
  int64_t scanned_ = 0;           // The values that are not missing.
  int64_t dates_ = 0;             // Those of them that may be dates.
  std::set<char> list_marks_;     // The separators that its lists of labels have.

  int64_t values_ = 0;
  Sighting first_number_;
  Sighting first_word_;
  std::map<std::string, Word> words_;
  // By their decomposed form. A word that Unicode can spell in two ways goes by the first.
  std::map<std::string, std::string> first_spellings_;
  DateSpread spread_;
  Moments moments_;
};

}  // namespace lionet
