#include "data/class_names.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/file_kind.h"
#include "data/schema.h"
#include "data/text/text.h"
#include "data/text/text_stream.h"
#include "job/excerpt.h"
#include "job/limits.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

std::vector<std::string> NamesOfLines(const fs::path& path, std::stringstream& lines) {
  std::vector<std::string> names;
  int64_t gap = 0;  // The first empty line.
  for (std::string line; std::getline(lines, line);) {
    const int64_t number = std::ssize(names) + 1;
    line.erase(line.find_last_not_of(" \t") + 1).erase(0, line.find_first_not_of(" \t"));
    if (line.empty()) {
      gap = number;
      continue;
    }
    if (gap > 0) {
      throw BadInput("{}:{}: the line is empty, but each line names a class", path.string(), gap);
    }
    if (!IsUtf8(line)) {
      throw BadInput("{}:{}: the line is not UTF-8. {}", path.string(), number, kEncodingAdvice);
    }
    if (line.find('\r') != std::string::npos) {
      throw BadInput("{}:{}: save the file with a class on each line", path.string(), number);
    }
    if (names.size() == kMaxClasses) {
      throw BadInput("{}: it is past the limit of {} classes", path.string(), kMaxClasses);
    }
    names.push_back(line);
  }
  return names;
}

std::vector<std::string> NamesOfSettings(const fs::path& path, std::stringstream& text) try {
  const Json settings = Json::parse(text);
  const char* const key = settings.contains("id2label") ? "id2label" : "label_names";
  if (!settings.contains(key) || settings[key].is_null()) return {};
  const Json& labels = settings[key];
  if (labels.size() > kMaxClasses) {
    throw BadInput("{}: it is past the limit of {} classes", path.string(), kMaxClasses);
  }
  const auto described = settings.find("label_descriptions");
  std::vector<std::string> names;
  for (size_t label = 0; label < labels.size(); ++label) {
    std::string& name =
        names.emplace_back(labels.is_array() ? labels[label] : labels.at(std::to_string(label)));
    if (described != settings.end() && described->contains(name)) name = described->at(name);
  }
  return names;
} catch (const Json::exception& error) {
  throw BadInput("{} does not name each class from 0 up: {}", path.string(),
                 Excerpt(error.what(), 200));
}

}  // namespace

std::vector<std::string> ReadClassNames(const fs::path& path, const std::string& encoding) {
  const bool is_json = Ending(path) == ".json";
  std::stringstream text;
  const auto append = [&](std::string_view block) {
    if (static_cast<size_t>((text << block).tellp()) <= kMaxTextBytes) return;
    throw BadInput("{}: the file of classes is past the limit of {}", path.string(),
                   FormatBytes(kMaxTextBytes));
  };
  ForEachTextBlock(path, append, is_json ? "" : encoding);
  return is_json ? NamesOfSettings(path, text) : NamesOfLines(path, text);
}

}  // namespace lionet
