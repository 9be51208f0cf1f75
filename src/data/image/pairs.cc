#include "data/image/pairs.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>

#include "data/file_kind.h"
#include "data/table/csv_rows.h"
#include "data/text/text_stream.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

bool IsDigit(char letter) { return letter >= '0' && letter <= '9'; }

std::string WithoutLeadingZeros(std::string_view name) {
  std::string plain;
  for (size_t i = 0; i < name.size(); ++i) {
    const bool leads = name[i] == '0' && (plain.empty() || !IsDigit(plain.back()));
    if (!leads || i + 1 == name.size() || !IsDigit(name[i + 1])) plain += name[i];
  }
  return plain;
}

// Some tools name the mask of a.jpg a.jpg.png.
std::string WithoutEndings(fs::path path) {
  while (IsImageName(path)) path.replace_extension();
  return Decomposed(path.string());
}

Names Words(const std::string& text) {
  Names words = {""};
  for (const char letter : Lowered(text)) {
    if (std::string_view("_-. /").find(letter) == std::string_view::npos) {
      words.back() += letter;
    } else {
      words.emplace_back();
    }
  }
  return words;
}

bool IsMaskWord(const std::string& word) {
  return IsOneOf(word, {"mask", "masks", "seg", "segmentation", "gt", "label", "labels",
                        "annotation", "annotations"});
}

std::string WithoutRoles(const std::string& path) {
  std::string rest;
  for (const std::string& word : Words(WithoutEndings(path))) {
    if (!IsMaskWord(word) && !IsOneOf(word, {"", "image", "images", "img"})) rest += word + " ";
  }
  return rest;
}

std::function<Names(Names)> ByEach(const std::function<std::string(const std::string&)>& key) {
  return [key](Names paths) {
    std::ranges::transform(paths, paths.begin(), key);
    return paths;
  };
}

// A key pairs nothing if several masks have it, or images of several names.
std::vector<int> PairByKey(const Names& images, const Names& image_keys, const Names& mask_keys) {
  std::map<std::string, int> places;
  for (int i = 0; i < std::ssize(mask_keys); ++i) {
    if (!places.emplace(mask_keys[i], i).second) places[mask_keys[i]] = -1;
  }
  std::map<std::string, const std::string*> owners;
  for (size_t i = 0; i < images.size(); ++i) {
    if (*owners.emplace(image_keys[i], &images[i]).first->second != images[i])
      places[image_keys[i]] = -1;
  }
  std::vector<int> pairs;
  for (const std::string& key : image_keys)
    pairs.push_back(places.try_emplace(key, -1).first->second);
  return pairs;
}

}  // namespace

Names DistinctParts(Names paths) {
  if (paths.empty()) return paths;
  for (std::string& path : paths) path = Lowered(fs::path(path).replace_extension().string());
  const std::string first = paths.front();
  auto prefix = std::ssize(first);
  auto suffix = std::ssize(first);
  for (const std::string& name : paths) {
    prefix = std::min(prefix, std::ranges::mismatch(first, name).in1 - first.begin());
    const auto end = std::mismatch(first.rbegin(), first.rend(), name.rbegin(), name.rend());
    suffix = std::min(suffix, end.first - first.rbegin());
  }
  while (prefix > 0 && IsDigit(first[prefix - 1])) --prefix;
  while (suffix > 0 && IsDigit(first[first.size() - suffix])) --suffix;
  for (std::string& name : paths) {
    name = WithoutLeadingZeros(
        name.substr(prefix, std::max<int64_t>(0, std::ssize(name) - prefix - suffix)));
  }
  return paths;
}

bool IsNamedAsMask(const std::string& path) {
  return std::ranges::any_of(Words(fs::path(path).stem().string()), IsMaskWord);
}

std::vector<int> PairByName(const Names& images, const Names& masks) {
  const auto by_file = [](const std::string& path) {
    return WithoutRoles(fs::path(path).filename());
  };
  std::vector<int> best(images.size(), -1);
  for (const std::function<Names(Names)>& keys : {ByEach(WithoutEndings), ByEach(WithoutRoles),
                                                  ByEach(by_file), std::function(DistinctParts)}) {
    std::vector<int> pairs = PairByKey(images, keys(images), keys(masks));
    if (std::ranges::count(pairs, -1) < std::ranges::count(best, -1)) best = std::move(pairs);
    if (std::ranges::count(best, -1) == 0) break;
  }
  return best;
}

}  // namespace lionet
