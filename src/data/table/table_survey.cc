// What a training table tells: which columns hold numbers and which words, the words, and the means
// and deviations. The words are those of the whole file, and the figures those of its training
// rows.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/file_kind.h"
#include "data/hold_out.h"
#include "data/table/table.h"
#include "data/table/table_file.h"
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

class ColumnSurvey {
 public:
  enum class Role { kFeature, kLabel, kTarget };

  ColumnSurvey(TableFile& file, size_t column, Role role)
      : file_(file), column_(column), role_(role) {}

  void Add(const CsvRow& row) {
    if (file_.IsMissing(row, column_)) return;
    const std::string& text = TableFile::Text(row, column_);
    const std::optional<double> number = TakesWords() ? std::nullopt : file_.Number(row, column_);
    Sighting& first = number ? first_number_ : first_word_;
    if (first.line == 0) first = {row.line, text};
    if (number) {
      moments_.Add(*number);
    } else if (words_.size() <= kMaxClasses) {
      ++words_.try_emplace(CategoryName(text), Word{row.line, 0}).first->second.rows;
    }
    ++values_;
  }

  // For a second pass, over the training rows.
  void ForgetNumbers() { moments_ = {}; }
  void AddNumber(const CsvRow& row) {
    if (!words_.empty() || file_.IsMissing(row, column_)) return;
    moments_.Add(file_.Number(row, column_).value_or(0));
  }

  // Throws unless it is plain what the column holds.
  void Check() const {
    if (values_ == 0) throw file_.Fault(1, column_, "has no value. Name it as ignore_column.");
    if (words_.empty()) return;
    if (role_ == Role::kTarget) {
      throw Holds(first_word_, "but a target is a number. For classes, name it as label_column.");
    }
    if (first_number_.line > 0) {
      throw Holds(first_word_, fmt::format("but line {} has the number {}. Write plain numbers "
                                           "throughout, or name it as category_column.",
                                           first_number_.line, Excerpt(first_number_.text, 40)));
    }
    CheckWords();
    if (!TakesWords()) CheckAreCategories();
  }

  // A word is likely a slip if a far commoner one is spelt nearly alike, or if it alone does not
  // recur. It may also be a rare category, so it is only pointed out.
  void NoteSlips(std::vector<std::string>& notes) const {
    constexpr int kMostNamed = 5;
    const bool words_recur = values_ >= 5 * std::ssize(words_);
    int slips = 0;
    for (const auto& [word, seen] : words_) {
      const std::string guess = Commoner(word, seen.rows);
      if (guess.empty() && (seen.rows != 1 || !words_recur)) continue;
      if (++slips > kMostNamed) continue;
      const std::string others = seen.rows == 1 ? "no other row does"
                                                : "only " + Counted(seen.rows - 1, "other row") +
                                                      (seen.rows == 2 ? " does" : " do");
      const Error slip = Holds({seen.first_line, word}, "as " + others + "." + guess);
      notes.push_back(fmt::format("Warning: {} It counts as a {} of its own.", slip.what(),
                                  role_ == Role::kLabel ? "class" : "category"));
    }
    if (slips <= kMostNamed) return;
    notes.push_back(fmt::format("Warning: column '{}' has {} more such",
                                Excerpt(file_.names()[column_], 40), slips - kMostNamed));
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

  bool TakesWords() const { return role_ == Role::kLabel || file_.IsCategory(column_); }

  Error Holds(const Sighting& at, const std::string& rest) const {
    return file_.Fault(at.line, column_, fmt::format("holds '{}', {}", Excerpt(at.text, 40), rest));
  }

  // " Did you mean 'x'?", or "". Numbers and short codes differ by little anyway, and a slip is
  // seldom in the first letter.
  std::string Commoner(const std::string& word, int64_t rows) const {
    constexpr size_t kMostWords = 1000;  // Each is compared with all.
    constexpr size_t kLongest = 40;
    if (words_.size() > kMostWords || word.size() < 3 || word.size() > kLongest ||
        ParseNumber(word)) {
      return "";
    }
    std::vector<std::string> common;
    for (const auto& [other, seen] : words_) {
      const bool comparable = other.size() <= kLongest && other[0] == word[0];
      if (comparable && seen.rows >= (rows == 1 ? 3 : 20 * rows)) common.push_back(other);
    }
    return Suggestion(word, common);
  }

  void CheckWords() const {
    if (words_.size() > kMaxClasses) {
      throw Holds(first_word_, fmt::format("and is past the limit of {} different values. Name it "
                                           "as ignore_column or target_column.",
                                           kMaxClasses));
    }
    std::map<std::string, Sighting> by_lowered;
    for (const auto& [word, seen] : words_) {
      const int64_t line = seen.first_line;
      if (!IsUtf8(word)) {
        throw file_.Fault(line, column_, "is not UTF-8. Save the file as CSV in UTF-8.");
      }
      if (file_.IsCategory(column_)) continue;
      const std::optional<double> number = ParseNumber(word);
      if (number && *number != std::floor(*number)) {
        throw Holds({line, word},
                    "which is no class. To predict a number, name it as target_column.");
      }
      const auto [other, is_new] = by_lowered.try_emplace(Lowered(word), Sighting{line, word});
      if (is_new) continue;
      throw Holds({line, word},
                  fmt::format("and line {} has '{}'. Spell them alike or, if they differ, name it "
                              "as category_column.",
                              other->second.line, Excerpt(other->second.text, 40)));
    }
  }

  // Names, dates and amounts with units would each become a category that one row has.
  void CheckAreCategories() const {
    constexpr int64_t kFew = 10;
    const int64_t count = std::ssize(words_);
    const auto is_amount = [](const auto& entry) { return StartsAsNumber(entry.first); };
    if (count > kFew && std::ranges::all_of(words_, is_amount)) {
      throw Holds(first_word_,
                  "which is not a plain number. Write numbers without units, or name it as "
                  "ignore_column or category_column.");
    }
    if (count > 2 * kFew && 2 * count > values_) {
      throw Holds(first_word_, fmt::format("one of {} different words in {} rows. Name it as "
                                           "ignore_column, or as category_column.",
                                           count, values_));
    }
  }

  TableFile& file_;
  size_t column_;
  Role role_;
  int64_t values_ = 0;
  Sighting first_number_;
  Sighting first_word_;
  std::map<std::string, Word> words_;
  Moments moments_;
};

std::vector<std::string> NamedColumns(const StoreProto& store) {
  std::vector<std::string> names;
  if (store.has_label_column()) names.push_back(store.label_column());
  for (const auto* list : {&store.target_column(), &store.column(), &store.ignore_column(),
                           &store.category_column()}) {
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

void LearnColumns(const ReaderRequest& request, Survey& survey) {
  using Role = ColumnSurvey::Role;
  StoreProto& store = survey.store;
  TableFile file(request.path, store, NamedColumns(store));
  std::vector<size_t> unnamed;
  const TableColumns columns = ChooseColumns(file, store, unnamed);
  if (columns.features.empty()) {
    throw BadInput("{}: no column is left as a feature. Check the separator.",
                   request.path.string());
  }
  std::vector<ColumnSurvey> surveys;
  surveys.reserve(columns.features.size() + columns.targets.size());
  for (const size_t column : columns.features) surveys.emplace_back(file, column, Role::kFeature);
  for (const size_t column : columns.targets) surveys.emplace_back(file, column, Role::kTarget);
  if (columns.label) surveys.emplace_back(file, *columns.label, Role::kLabel);

  int64_t rows = 0;
  file.ForEachRow(columns, [&](const CsvRow& row) {
    for (const size_t column : unnamed) {
      if (TableFile::Text(row, column).empty()) continue;
      throw file.Fault(row.line, column,
                       "has a value, but no name. Name it, or list each `column`.");
    }
    for (ColumnSurvey& column : surveys) column.Add(row);
    ++rows;
  });
  survey.notes = file.Notes();
  if (rows == 0) {
    if (survey.notes.empty()) throw BadInput("{} holds no records", request.path.string());
    throw BadInput(
        "{}, and none is left. Fill in the label, or name an empty column as ignore_column.",
        survey.notes.front());
  }
  for (const ColumnSurvey& column : surveys) {
    column.Check();
    column.NoteSlips(survey.notes);
  }

  if (store.hold_out() > 0) {
    const std::vector<bool> held =
        HoldOut(request.path.string(), rows, store.hold_out(), survey.split).HeldRecords();
    for (ColumnSurvey& column : surveys) column.ForgetNumbers();
    size_t index = 0;
    file.ForEachRow(columns, [&](const CsvRow& row) {
      const size_t own = index++;
      if (own >= held.size() || held[own]) return;
      for (ColumnSurvey& column : surveys) column.AddNumber(row);
    });
  }

  DataFactsProto& facts = *store.mutable_facts();
  const bool standardize = Standardizes(store);
  auto next = surveys.begin();
  for (size_t i = 0; i < columns.features.size(); ++i) {
    *facts.add_feature() = next++->Facts(standardize);
  }
  for (size_t i = 0; i < columns.targets.size(); ++i) {
    *facts.add_target() = next++->Facts(standardize && survey.scales_targets);
  }
  if (columns.label && facts.class_name().empty()) {
    for (const std::string& word : next->SortedWords()) facts.add_class_name(word);
  }
  std::vector<std::string> features;
  for (const ColumnFactsProto& feature : facts.feature()) {
    const int count = feature.category_size();
    features.push_back(feature.name() + (count > 0 ? fmt::format(" ({} categories)", count) : ""));
  }
  survey.notes.push_back(fmt::format("{}: {}, with the features {}", request.path.string(),
                                     Counted(rows, "row"), Excerpt(Join(features), 300)));
}

}  // namespace

void SurveyTable(const ReaderRequest& request, Survey& survey) {
  const bool known = survey.store.facts().feature_size() > 0;
  if (!known && !request.predicting) LearnColumns(request, survey);
  OfferShape(request, {std::max<int64_t>(1, FeatureWidth(survey.store.facts()))}, survey.store);
  survey.store.set_has_label(survey.store.has_label_column());
  if (known) OpenTable(request, &survey.notes);
}

}  // namespace lionet
