#include "formats/huggingface/settings.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "base/text.h"
#include "job/excerpt.h"
#include "job/parse/formula.h"
#include "store/model_folder.h"

namespace lionet::huggingface {

Settings::Settings(const std::filesystem::path& file)
    : file_(file.string()), json_(ReadJsonObject(file)) {}

Settings Settings::Inner(const std::string& name) const {
  Settings inner = *this;
  inner.json_ = Get(name).is_null() ? Json::object() : Get(name);
  if (!inner.json_.is_object()) Refuse(name, "but must be an object");
  return inner;
}

void Settings::SetDefaults(const Json& defaults) {
  for (const auto& [name, value] : defaults.items()) json_.emplace(name, value);
}

void Settings::Refuse(const std::string& name, const Json& value, std::string_view why) const {
  throw BadInput("{}: `{}` is {}, {}", file_, Excerpt(name), Excerpt(value.dump()), why);
}

double Settings::Number(const std::string& name, const Json& value) const {
  if (!value.is_number() || value < 0) Refuse(name, value, "but must be a number from 0 up");
  return value.get<double>();
}

int64_t Settings::Count(const std::string& name, const Json& value, int least) const {
  if (!value.is_number_integer() || value < least || value > std::numeric_limits<int>::max()) {
    Refuse(name, value, fmt::format("but must be a whole number from {} to 2^31 - 1", least));
  }
  return value.get<int64_t>();
}

std::vector<int64_t> Settings::Counts(const std::string& name, size_t fewest, size_t most) const {
  const Json list = Get(name).is_array() ? Get(name) : Json(most, Get(name));
  if (list.size() < fewest || list.size() > most) {
    Refuse(name, fewest == most ? fmt::format("but must have {} numbers", most)
                                : fmt::format("but must have {} to {} numbers", fewest, most));
  }
  std::vector<int64_t> counts;
  for (const Json& value : list) counts.push_back(Count(name, value, 1));
  return counts;
}

bool Settings::Flag(const std::string& name) const {
  const Json value = Get(name);
  if (!value.is_boolean() && !value.is_null()) Refuse(name, "but must be true or false");
  return value == true;
}

size_t Settings::Choice(const std::string& name, const std::vector<std::string>& choices) const {
  const Json value = Get(name);
  for (size_t i = 0; i < choices.size(); ++i) {
    if (value == choices[i]) return i;
  }
  Refuse(name, "and Lionet can honour only " + Join(choices));
}

std::string Settings::ConstantText(const std::string& name, const Json& usual, int least) const {
  if (usual.is_boolean()) return Flag(name) ? "true" : "false";
  if (usual.is_number_float()) return NumberText(Number(name));
  return std::to_string(Count(name, least));
}

void Settings::CheckFixed(const Json& settings, const char* fixed) const {
  const Json accepted = Json::parse(fixed);
  for (const auto& [name, values] : accepted.items()) {
    if (!settings.contains(name) || std::count(values.begin(), values.end(), settings[name]) > 0)
      continue;
    Refuse(name, settings[name], "and Lionet can honour only " + values[0].dump());
  }
}

}  // namespace lionet::huggingface
