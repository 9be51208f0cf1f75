#include "data/table/categories.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/table/csv_rows.h"
#include "data/text/text_stream.h"
#include "data/values.h"
#include "job/excerpt.h"

namespace lionet {

Categories::Categories(const google::protobuf::RepeatedPtrField<std::string>& names)
    : names_(names.begin(), names.end()) {
  for (int i = 0; i < names.size(); ++i) {
    exact_.emplace(names[i], i);
    alike_.emplace(Lowered(PlainSpelling(names[i])), i);
  }
  // These come second, since a checkpoint may list both of Unicode's spellings of a word.
  for (int i = 0; i < names.size(); ++i) exact_.emplace(Decomposed(names[i]), i);
}

std::optional<int32_t> Categories::Find(const std::string& text) const {
  auto found = exact_.find(text);
  if (found == exact_.end()) found = exact_.find(Decomposed(text));
  if (found != exact_.end()) return found->second;
  const std::string plain = PlainSpelling(text);
  if (alike_.count(Lowered(plain)) != 1) return std::nullopt;
  const int32_t place = alike_.find(Lowered(plain))->second;
  return text == plain || names_[place] == plain ? std::optional(place) : std::nullopt;
}

std::string Categories::Unknown(const std::string& text, const char* what) const {
  return fmt::format("which is none of the training {} ({}).{}", what, Excerpt(Join(names_)),
                     Suggestion(Excerpt(text), names_));
}

std::string PlainSpelling(const std::string& text) {
  const std::optional<int32_t> whole = ToLabel(ParseNumber(text).value_or(NAN));
  return whole ? std::to_string(*whole) : text;
}

std::vector<std::string> SplitLabels(std::string_view cell, std::string_view separators) {
  const bool is_list = cell.size() >= 2 && cell.front() == '[' && cell.back() == ']';
  if (is_list) {
    cell = cell.substr(1, cell.size() - 2);
    // NumPy writes no commas.
    separators = cell.find(',') != std::string_view::npos ? "," : " ";
  }
  std::vector<std::string> names;
  while (!cell.empty()) {
    cell.remove_prefix(std::min(cell.find_first_not_of(" \t\n"), cell.size()));
    const bool quoted = is_list && (cell.starts_with('\'') || cell.starts_with('"'));
    const size_t end = quoted ? cell.find(cell.front(), 1) : cell.find_first_of(separators);
    const std::string_view name =
        Trimmed(quoted ? cell.substr(0, end).substr(1) : cell.substr(0, end));
    if (!name.empty()) names.emplace_back(name);
    cell.remove_prefix(end == std::string_view::npos ? cell.size() : end + 1);
  }
  return names;
}

}  // namespace lionet
