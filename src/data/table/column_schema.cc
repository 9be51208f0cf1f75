#include "data/table/column_schema.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/fail.h"
#include "base/utf8.h"
#include "data/file_kind.h"
#include "data/schema.h"
#include "data/split.h"
#include "data/table/categories.h"
#include "data/text/text_stream.h"
#include "data/values.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

// What may stand between several labels. The first that any cell has is the one.
constexpr std::string_view kListMarks = "|;, ";

// "12%", "$5", "3 kg" and "12:30" are, and "A1" is not.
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

}  // namespace

void ColumnSchema::Moments::Add(double number) {
  const double before = number - mean;
  mean += before / static_cast<double>(++count);
  squares += before * (number - mean);
}

ColumnSchema::ColumnSchema(TableFile& file, const StoreProto& store, size_t column, Role role)
    : file_(&file),
      store_(&store),
      column_(column),
      role_(role),
      declared_(file.IsCategory(column)),
      names_series_(store.has_series_column() && file.Find(store.series_column()) == column),
      is_declared_date_(role == Role::kFeature && file.IsDeclaredDate(column)) {}

bool ColumnSchema::WordsRecur() const {
  return std::ssize(words_) <= std::max<int64_t>(20, values_ / 2);
}

template <typename Test>
bool ColumnSchema::AnyWord(const Test& test) const {
  return std::ranges::any_of(words_, [&](const auto& entry) { return test(entry.first); });
}

Error ColumnSchema::Holds(const Sighting& at, const std::string& rest) const {
  return file_->Holds(at.line, column_, at.text, rest);
}

void ColumnSchema::Scan(const CsvRow& row) {
  const std::string& text = TableFile::Text(row, column_);
  for (const char mark : kListMarks) {
    if (HasLists() && text.find(mark) != std::string::npos) list_marks_.insert(mark);
  }
  if (text.empty() || declared_ || names_series_ || is_declared_date_) return;
  if (MarksMissing(text)) {
    marks_.insert(text);
  } else if (role_ != Role::kLabel && !std::isnan(file_->numbers().Read(text, row.line, column_))) {
    padded_ |= role_ == Role::kFeature && HasLeadingZero(text);
    ++scanned_;
  } else if (!file_->IsNote(row)) {
    if (sample_.size() < 1000) sample_.insert(text);
    dates_ += role_ == Role::kFeature && ReadDate(text, false) != DateReadings() ? 1 : 0;
    ++scanned_;
  }
}

// What usually marks a missing value is a word where the column's other words show it: - beside
// +, ? beside !, the second of two classes, and NA among codes such as EU unless the job expects
// gaps.
void ColumnSchema::ClaimMarks(bool expects_gaps) {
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
      file_->AddWord(column_, mark);
    }
  }
}

std::string ColumnSchema::LabelSeparators() const {
  if (store_->has_label_separator()) return store_->label_separator();
  for (const char mark : kListMarks) {
    if (list_marks_.contains(mark)) return {mark};
  }
  return std::string(kListMarks);
}

void ColumnSchema::Add(const CsvRow& row) {
  if (file_->IsMissing(row, column_)) return;
  const std::string& text = TableFile::Text(row, column_);
  if (has_dates()) {
    const Date date = file_->DateOf(row, column_);
    spread_.Add(date);
    AddValue(row.line, text, date.days);
  } else if (HasLists()) {
    for (const std::string& name : SplitLabels(text, LabelSeparators()))
      AddValue(row.line, name, NAN);
  } else {
    AddValue(row.line, text, TakesWords() ? NAN : file_->Number(row, column_));
  }
}

// `number` is NaN for a word.
void ColumnSchema::AddValue(int64_t line, const std::string& text, double number) {
  if (role_ == Role::kLabel && file_->IsIgnoredLabel(text)) return;
  const bool is_word = std::isnan(number);
  Sighting& first = is_word ? first_word_ : first_number_;
  if (first.line == 0) first = {line, text};
  if (!is_word) moments_.Add(number);
  if ((is_word || (padded_ && !has_dates())) && words_.size() <= kMaxClasses) {
    const std::string& word = first_spellings_.try_emplace(Decomposed(text), text).first->second;
    ++words_.try_emplace(word, Word{line, 0}).first->second.rows;
  }
  ++values_;
}

void ColumnSchema::Measure(const CsvRow& row) {
  if (!has_numbers() || file_->IsMissing(row, column_)) return;
  moments_.Add(has_dates() ? file_->DateOf(row, column_).days : file_->Number(row, column_));
}

void ColumnSchema::Conclude() {
  if (values_ == 0) throw file_->Fault(1, column_, "has no value. Name it as ignore_column.");
  if (has_dates()) return;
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

void ColumnSchema::NoteDoubts(std::vector<std::string>& notes) const {
  if (declared_ || words_.size() > 1000) return;  // Each is compared with all.
  for (const auto& [word, seen] : words_) {
    const std::vector<std::string> names = SplitLabels(word, kListMarks);
    const auto is_class = [&](const std::string& name) { return words_.contains(name); };
    if (role_ != Role::kLabel || names.size() < 2 || !std::ranges::all_of(names, is_class))
      continue;
    const char* guess = "which is one class. If it names several, set `multi_label: true`.";
    notes.push_back(fmt::format("Warning: {}", Holds({seen.first_line, word}, guess).what()));
    break;
  }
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

std::vector<std::string> ColumnSchema::SortedWords() const {
  std::vector<std::string> words;
  words.reserve(words_.size());
  for (const auto& entry : words_) words.push_back(entry.first);
  const auto number = [](const std::string& word) { return ParseNumber(word).value_or(NAN); };
  if (std::ranges::none_of(words, [&](const auto& word) { return std::isnan(number(word)); })) {
    std::ranges::stable_sort(words, {}, number);
  }
  return words;
}

ColumnFactsProto ColumnSchema::Facts(bool standardize) const {
  ColumnFactsProto facts;
  facts.set_name(file_->names()[column_]);
  for (const std::string& word : SortedWords()) facts.add_category(word);
  if (!words_.empty()) return facts;
  if (has_dates()) {
    facts.set_date_order(file_->DateOrder(column_));
    spread_.ChooseParts(SplitKind(*store_) == StoreProto::kByTime, store_->has_window(), facts);
  }
  facts.set_mean(moments_.mean);
  if (!standardize && !has_dates()) return facts;
  facts.set_offset(moments_.mean);
  if (moments_.squares > 0) {
    facts.set_scale(std::sqrt(moments_.squares / static_cast<double>(moments_.count)));
  }
  return facts;
}

// Numbers with leading zeros are codes if they recur, and are all digits or include a pair such
// as 038.9 and 38.9. Otherwise they are amounts, padded to one width.
bool ColumnSchema::NumbersAreCodes() const {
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
void ColumnSchema::RespellWholeNumbers() {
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

void ColumnSchema::CheckWords() const {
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
    if (HasFraction(word) && !codes && !names_series_) {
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

// Names, times and amounts with units would each become a category that one row has.
void ColumnSchema::CheckAreCategories() const {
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

}  // namespace lionet
