#include "base/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <numeric>
#include <set>

namespace lionet {
namespace {

bool SameLetter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

// The fewest letters to insert, drop, replace or swap with a neighbour, blind to case.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = above[j - 1] + (SameLetter(a[i - 1], b[j - 1]) ? 0 : 1);
      row[j] = std::min({replaced, above[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && SameLetter(a[i - 1], b[j - 2]) && SameLetter(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// "conv3" is another layer than "conv2", and no misspelling of it.
bool NumbersDiffer(std::string_view a, std::string_view b) {
  const auto digits = [](std::string_view word) {
    std::string found(word);
    std::erase_if(found, [](unsigned char letter) { return std::isdigit(letter) == 0; });
    return found;
  };
  return !digits(a).empty() && !digits(b).empty() && digits(a) != digits(b);
}

}  // namespace

std::string FormatBytes(uint64_t bytes) {
  static constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto size = static_cast<double>(bytes);
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return fmt::format("{:.{}f} {}", size, unit == 0 ? 0 : 1, kUnits[unit]);
}

std::string Counted(int64_t count, std::string_view noun) {
  const char* plural = noun.ends_with("ch") || noun.ends_with("s") ? "es" : "s";
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : plural);
}

std::string Join(const std::vector<std::string>& words, std::string_view separator) {
  return fmt::format("{}", fmt::join(words, separator));
}

// Between single quotes nothing is special to a shell, except a backslash to fish.
std::string ShellWord(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) {
    word += letter == '\'' || letter == '\\' ? fmt::format("'\\{}'", letter) : std::string{letter};
  }
  return word + "'";
}

std::string Suggestion(std::string_view word, const std::vector<std::string>& known) {
  std::map<size_t, std::set<std::string>> by_distance;
  for (const std::string& candidate : known) {
    const size_t distance = EditDistance(word, candidate);
    // One slip in four letters. Any two words of two letters are near each other.
    const size_t length = std::max(word.size(), candidate.size());
    const size_t slips = length == 3 ? 1 : length / 4;
    if (distance <= slips && !NumbersDiffer(word, candidate))
      by_distance[distance].insert(candidate);
  }
  if (by_distance.empty()) return "";
  const std::set<std::string>& nearest = by_distance.begin()->second;
  return nearest.size() == 1 ? fmt::format(" Did you mean '{}'?", *nearest.begin()) : "";
}

}  // namespace lionet
