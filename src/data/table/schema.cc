// Schema inference: which columns of a training table hold numbers and which words, the words, and
// the means and deviations. A first pass finds how the file spells its values. A second collects
// the words of all rows that are kept, and the figures of the training rows.

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/file_kind.h"
#include "data/hold_out.h"
#include "data/table/table.h"
#include "data/table/table_file.h"
#include "data/text/text_stream.h"
#include "data/values.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

// Welford's running mean and sum of squared differences.
struct Moments {
  void Add(double number) {
    const double before = number - mean;
    mean += before / static_cast<double>(++count);
    squares += before * (number - mean);
  }

  int64_t count = 0;
  double mean = 0;
  double squares = 0;
};

// "12%", "$5", "3 kg" and "2024-01-31" are, and "A1" is not.
bool StartsAsNumber(const std::string& word) {
  const std::string lowered = Lowered(word);
  return lowered.find_first_of("0123456789") < lowered.find_first_of("abcdefghijklmnopqrstuvwxyz");
}

bool HasLeadingZero(const std::string& text) {
  return text.size() > 1 && text[0] == '0' && text[1] >= '0' && text[1] <= '9';
}

bool HasFraction(const std::string& word) {
  const std::optional<double> number = ParseNumber(word);
  return number && *number != std::floor(*number);
}

// Whether `word` is `meant` with two letters swapped, or one added, dropped or, in a long word,
// changed. Codes differ as little, but in digits, capitals, signs or a letter that stands alone.
bool IsSlip(std::string_view word, std::string_view meant) {
  const auto is_small = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  const size_t length = meant.size();
  const auto same = static_cast<size_t>(std::ranges::mismatch(word, meant).in1 - word.begin());
  if (length < 3 || same == 0 || !is_small(static_cast<char>(word[same - 1] | ' '))) return false;
  word.remove_prefix(same);
  meant.remove_prefix(same);
  for (; !word.empty() && meant.ends_with(word.back()); word.remove_suffix(1))
    meant.remove_suffix(1);
  const std::string changed = std::string(word).append(meant);
  if (changed != "." && !std::ranges::all_of(changed, is_small)) return false;
  const bool swapped = word.size() == 2 && meant == std::string({word[1], word[0]});
  return swapped || changed.size() == 1 || (word.size() == 1 && meant.size() == 1 && length >= 5);
}

class ColumnSchema {
 public:
  enum class Role { kFeature, kLabel, kTarget };

  ColumnSchema(TableFile& file, size_t column, Role role)
      : file_(file), column_(column), role_(role), declared_(file.IsCategory(column)) {}

  // The first pass.
  void Scan(const CsvRow& row) {
    const std::string& text = TableFile::Text(row, column_);
    if (text.empty() || declared_) return;
    if (MarksMissing(text)) {
      marks_.insert(text);
    } else if (role_ != Role::kLabel &&
               !std::isnan(file_.numbers().Read(text, row.line, column_))) {
      padded_ |= role_ == Role::kFeature && HasLeadingZero(text);
    } else if (sample_.size() < 1000 && !file_.IsNote(row)) {
      sample_.insert(text);
    }
  }

  // What usually marks a missing value is a word where the column's other words show it: - beside
  // +, ? beside !, the second of two classes, and NA among codes such as EU unless the job expects
  // gaps.
  void ClaimMarks(bool expects_gaps) {
    const auto is_sign = [](const std::string& word) {
      return word.find_first_not_of("+-/") == std::string::npos;
    };
    const auto is_code = [](const std::string& word) {
      return word.size() == 2 &&
             word.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ") == std::string_view::npos;
    };
    if (sample_.empty()) return;
    for (const std::string& mark : marks_) {
      if ((is_sign(mark) && std::ranges::any_of(sample_, is_sign)) ||
          (mark == "?" && sample_.contains("!")) ||
          (role_ == Role::kLabel && sample_.size() == 1 && marks_.size() == 1) ||
          (mark == "NA" && !expects_gaps && std::ranges::all_of(sample_, is_code))) {
        file_.AddWord(column_, mark);
      }
    }
  }

  // The second pass.
  void Add(const CsvRow& row, bool trains) {
    if (file_.IsMissing(row, column_)) return;
    const std::string& text = TableFile::Text(row, column_);
    const double number = TakesWords() ? NAN : file_.Number(row, column_);
    const bool is_word = std::isnan(number);
    Sighting& first = is_word ? first_word_ : first_number_;
    if (first.line == 0) first = {row.line, text};
    if (!is_word && trains) moments_.Add(number);
    if ((is_word || padded_) && words_.size() <= kMaxClasses) {
      const std::string& word = first_spellings_.try_emplace(Decomposed(text), text).first->second;
      ++words_.try_emplace(word, Word{row.line, 0}).first->second.rows;
    }
    ++values_;
  }

  // Decides what the column holds, and throws unless that is plain.
  void Conclude() {
    if (values_ == 0) throw file_.Fault(1, column_, "has no value. Name it as ignore_column.");
    if (first_word_.line == 0) {
      if (!NumbersAreCodes()) words_.clear();
      return;
    }
    if (role_ == Role::kTarget) {
      throw Holds(first_word_, "but a target is a number. For classes, name it as label_column.");
    }
    if (first_number_.line > 0) {
      throw Holds(first_word_, fmt::format("but line {} has the number {}. Write plain numbers "
                                           "throughout, or name it as category_column.",
                                           first_number_.line, Excerpt(first_number_.text, 40)));
    }
    CheckWords();
    if (TakesWords()) {
      RespellWholeNumbers();
    } else {
      CheckAreCategories();
    }
  }

  // A word in one or two rows that is a slip away from one twenty times as common. It may still be
  // a rare category, so it is only pointed out.
  void NoteSlips(std::vector<std::string>& notes) const {
    if (declared_ || words_.size() > 1000) return;  // Each is compared with all.
    int left = 5;
    for (const auto& [word, seen] : words_) {
      for (const auto& [meant, common] : words_) {
        if (seen.rows > 2 || common.rows < 20 * seen.rows || !IsSlip(word, meant)) continue;
        const std::string guess = fmt::format(
            "which only {} has. Did you mean '{}'? If not, name the column as category_column.",
            seen.rows == 1 ? "this row" : "one other row", Excerpt(meant, 40));
        notes.push_back(fmt::format("Warning: {}", Holds({seen.first_line, word}, guess).what()));
        if (--left == 0) return;
        break;
      }
    }
  }

  // As numbers if all are, and otherwise by their bytes.
  std::vector<std::string> SortedWords() const {
    std::vector<std::string> words;
    words.reserve(words_.size());
    for (const auto& entry : words_) words.push_back(entry.first);
    const auto number = [](const std::string& word) { return ParseNumber(word).value_or(NAN); };
    if (std::ranges::none_of(words, [&](const auto& word) { return std::isnan(number(word)); })) {
      std::ranges::stable_sort(words, {}, number);
    }
    return words;
  }

  ColumnFactsProto Facts(bool standardize) const {
    ColumnFactsProto facts;
    facts.set_name(file_.names()[column_]);
    for (const std::string& word : SortedWords()) facts.add_category(word);
    if (!words_.empty()) return facts;
    facts.set_mean(moments_.mean);
    if (!standardize) return facts;
    facts.set_offset(moments_.mean);
    if (moments_.squares > 0) {
      facts.set_scale(std::sqrt(moments_.squares / static_cast<double>(moments_.count)));
    }
    return facts;
  }

 private:
  struct Sighting {
    int64_t line = 0;
    std::string text;
  };

  struct Word {
    int64_t first_line;
    int64_t rows;
  };

  bool TakesWords() const { return role_ == Role::kLabel || declared_; }
  bool WordsRecur() const { return std::ssize(words_) <= std::max<int64_t>(20, values_ / 2); }

  template <typename Test>
  bool AnyWord(const Test& test) const {
    return std::ranges::any_of(words_, [&](const auto& entry) { return test(entry.first); });
  }

  Error Holds(const Sighting& at, const std::string& rest) const {
    return file_.Holds(at.line, column_, at.text, rest);
  }

  // Numbers with leading zeros are codes if they recur, and are all digits or include a pair such
  // as 038.9 and 38.9. Otherwise they are amounts, padded to one width.
  bool NumbersAreCodes() const {
    if (!padded_ || !WordsRecur() || words_.size() > kMaxClasses) return false;
    const auto is_amount = [](const std::string& word) {
      return word.find_first_not_of("0123456789") != std::string::npos;
    };
    return !AnyWord(is_amount) || AnyWord([&](const std::string& word) {
      return HasLeadingZero(word) && words_.contains(word.substr(1));
    });
  }

  // Whole numbers are known by their plain spelling, so 3.0 is the class 3. They stay as they are
  // if the spelling is part of a code: where there are leading zeros or other words, where both
  // 250.0 and 250.00 occur, or where a `category_column` spells a number in two ways.
  void RespellWholeNumbers() {
    std::map<std::string, Word> plain;
    std::set<std::string> respelt;
    for (const auto& [word, seen] : words_) {
      if (!ToLabel(ParseNumber(word).value_or(NAN)) || HasLeadingZero(word)) return;
      const std::string name = PlainSpelling(word);
      if (name != word && !respelt.insert(name).second) return;
      if (!plain.emplace(name, seen).second && declared_) return;
    }
    words_ = std::move(plain);
  }

  void CheckWords() const {
    if (words_.size() > kMaxClasses) {
      throw Holds(first_word_, fmt::format("and is past the limit of {} different values. Name it "
                                           "as ignore_column or target_column.",
                                           kMaxClasses));
    }
    const bool codes = AnyWord(HasLeadingZero) && WordsRecur();
    std::map<std::string, Sighting> by_lowered;
    for (const auto& [word, seen] : words_) {
      const Sighting at = {seen.first_line, word};
      if (!IsUtf8(word)) throw Holds(at, "");
      if (declared_) continue;
      if (HasFraction(word) && !codes) {
        throw Holds(at,
                    "which is no class. To predict a number, name it as target_column; if it "
                    "holds codes, name it as category_column.");
      }
      const auto [other, is_new] = by_lowered.try_emplace(Lowered(word), at);
      if (is_new) continue;
      throw Holds(at, fmt::format("and line {} has '{}'. Spell them alike or, if they differ, name "
                                  "it as category_column.",
                                  other->second.line, Excerpt(other->second.text, 40)));
    }
  }

  // Names, dates and amounts with units would each become a category that one row has.
  void CheckAreCategories() const {
    if (words_.size() > 10 && !AnyWord(std::not_fn(StartsAsNumber))) {
      throw Holds(first_word_,
                  "which is not a plain number. Write numbers without units, or name it as "
                  "ignore_column or category_column.");
    }
    if (WordsRecur()) return;
    throw Holds(first_word_, fmt::format("one of {} different words in {} rows. Name it as "
                                         "ignore_column, or as category_column.",
                                         words_.size(), values_));
  }

  TableFile& file_;
  size_t column_;
  Role role_;
  bool declared_;  // As a `category_column`.

  std::set<std::string> marks_;   // Such as NA.
  std::set<std::string> sample_;  // The first of its other words.
  bool padded_ = false;           // Whether a number has a leading zero.

  int64_t values_ = 0;
  Sighting first_number_;
  Sighting first_word_;
  std::map<std::string, Word> words_;
  // By their decomposed form. A word that Unicode can spell in two ways goes by the first.
  std::map<std::string, std::string> first_spellings_;
  Moments moments_;
};

std::vector<std::string> NamedColumns(const StoreProto& store) {
  std::vector<std::string> names;
  if (store.has_label_column()) names.push_back(store.label_column());
  for (const auto* list : {&store.target_column(), &store.column(), &store.ignore_column(),
                           &store.category_column(), &store.text_column()}) {
    names.insert(names.end(), list->begin(), list->end());
  }
  return names;
}

// `unnamed` gets the columns that are passed over only because they have no name.
TableColumns ChooseColumns(const TableFile& file, const StoreProto& store,
                           std::vector<size_t>& unnamed) {
  TableColumns columns;
  std::set<size_t> taken;
  const auto take = [&](const std::string& name) {
    const size_t column = file.Find(name);
    if (!taken.insert(column).second) {
      throw BadInput("store_conf names the column '{}' twice; give it one use", Excerpt(name));
    }
    return column;
  };
  if (store.has_label_column()) columns.label = take(store.label_column());
  for (const std::string& name : store.target_column()) columns.targets.push_back(take(name));
  for (const std::string& name : store.column()) columns.features.push_back(take(name));
  for (const std::string& name : store.ignore_column()) take(name);
  for (const std::string& name : store.category_column()) file.Find(name);
  for (const std::string& name : store.text_column()) columns.texts.push_back(take(name));
  if (!columns.texts.empty()) return columns;
  for (size_t column = 0; store.column().empty() && column < file.names().size(); ++column) {
    const std::string& name = file.names()[column];
    // The row numbers that pandas and R write.
    if (taken.contains(column) || name == "Unnamed: 0" || (column == 0 && name.empty())) continue;
    (name.empty() ? unnamed : columns.features).push_back(name.empty() ? column : file.Find(name));
  }
  return columns;
}

bool Standardizes(const StoreProto& store) {
  if (store.has_standardize()) return store.standardize();
  return !store.has_mean_value() && !store.has_std_value() && !store.has_mean_file() &&
         !store.has_std_file() && store.channel_mean().empty() && store.channel_std().empty();
}

}  // namespace

void InferSchema(const ReaderRequest& request, Schema& schema) {
  using Role = ColumnSchema::Role;
  StoreProto& store = schema.store;
  TableFile file(request, NamedColumns(store), false);
  std::vector<size_t> unnamed;
  const TableColumns columns = ChooseColumns(file, store, unnamed);
  if (columns.features.empty() && columns.texts.empty()) {
    throw BadInput("{}: no column is left as a feature. Check the separator.",
                   request.path.string());
  }
  std::vector<ColumnSchema> schemas;
  schemas.reserve(columns.features.size() + columns.targets.size() + 1);
  for (const size_t column : columns.features) schemas.emplace_back(file, column, Role::kFeature);
  for (const size_t column : columns.targets) schemas.emplace_back(file, column, Role::kTarget);
  if (columns.label) {
    schemas.emplace_back(file, *columns.label, Role::kLabel);
    for (const std::string& name : store.facts().class_name()) file.AddWord(*columns.label, name);
  }

  int64_t rows = 0;
  file.ForEachRow([&](const CsvRow& row) {
    for (ColumnSchema& column : schemas) column.Scan(row);
    ++rows;
  });
  file.SettleDecimalMarks();
  const bool expects_gaps = store.missing() != StoreProto::kRefuse;
  for (ColumnSchema& column : schemas) column.ClaimMarks(expects_gaps);
  if (expects_gaps) {
    rows = 0;
    file.ForEachKeptRow(columns, [&](const CsvRow&) { ++rows; });
  }
  if (rows == 0) {
    if (file.Notes().empty()) throw BadInput("{} holds no records", request.path.string());
    throw BadInput(
        "{}, and none is left. Fill in the label, or name an empty column as ignore_column.",
        file.Notes().front());
  }

  std::vector<bool> held;
  if (store.hold_out() > 0) {
    held = HoldOut(request.path.string(), rows, store.hold_out(),
                   request.job ? SplitStream(*request.job) : RandomStream(0))
               .HeldRecords();
  }
  size_t index = 0;
  file.ForEachKeptRow(columns, [&](const CsvRow& row) {
    for (const size_t column : unnamed) {
      if (TableFile::Text(row, column).empty()) continue;
      throw file.Fault(row.line, column,
                       "has a value, but no name. Name it, or list each `column`.");
    }
    for (ColumnSchema& column : schemas) column.Add(row, index >= held.size() || !held[index]);
    ++index;
  });
  schema.notes = file.Notes();
  for (ColumnSchema& column : schemas) {
    column.Conclude();
    column.NoteSlips(schema.notes);
  }

  DataFactsProto& facts = *store.mutable_facts();
  file.numbers().Record(facts);
  const bool standardize = Standardizes(store);
  auto next = schemas.begin();
  for (size_t i = 0; i < columns.features.size(); ++i) {
    *facts.add_feature() = next++->Facts(standardize);
  }
  for (const size_t column : columns.texts) facts.add_feature()->set_name(file.names()[column]);
  for (size_t i = 0; i < columns.targets.size(); ++i) {
    *facts.add_target() = next++->Facts(standardize && schema.scales_targets);
  }
  if (columns.label && facts.class_name().empty()) {
    for (const std::string& word : next->SortedWords()) facts.add_class_name(word);
  }
  std::vector<std::string> features;
  for (const ColumnFactsProto& feature : facts.feature()) {
    const int count = feature.category_size();
    features.push_back(feature.name() + (count > 0 ? fmt::format(" ({} categories)", count) : ""));
  }
  schema.notes.push_back(fmt::format("{}: {}, with the features {}", request.path.string(),
                                     Counted(rows, "row"), Excerpt(Join(features), 300)));
}

}  // namespace lionet
