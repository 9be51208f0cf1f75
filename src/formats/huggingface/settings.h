// One JSON file of a model's settings. Whatever is wrong with a setting is refused by its name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace lionet::huggingface {

using Json = nlohmann::json;

class Settings {
 public:
  explicit Settings(const std::filesystem::path& file);
  // The object that a setting holds, which is empty if that is null.
  Settings Inner(const std::string& name) const;

  const Json& json() const { return json_; }
  // Null if there is none.
  Json Get(const std::string& name) const { return json_.value(name, Json()); }
  void Set(const std::string& name, const Json& value) { json_[name] = value; }
  // Adds those that it lacks.
  void SetDefaults(const Json& defaults);

  [[noreturn]] void Refuse(const std::string& name, std::string_view why) const {
    Refuse(name, Get(name), why);
  }
  [[noreturn]] void Refuse(const std::string& name, const Json& value, std::string_view why) const;

  double Number(const std::string& name) const { return Number(name, Get(name)); }
  double Number(const std::string& name, const Json& value) const;
  int64_t Count(const std::string& name, int least = 1) const {
    return Count(name, Get(name), least);
  }
  int64_t Count(const std::string& name, const Json& value, int least) const;
  // A list of `fewest` to `most` counts. One count stands for `most` equal ones.
  std::vector<int64_t> Counts(const std::string& name, size_t fewest, size_t most) const;
  // Null is false.
  bool Flag(const std::string& name) const;
  // The setting's place among the `choices`.
  size_t Choice(const std::string& name, const std::vector<std::string>& choices) const;

  // As the value of a `let`, in the type of the `usual` value. Only numbers and truth values reach
  // the job, so no text of the file can.
  std::string ConstantText(const std::string& name, const Json& usual, int least = 1) const;

  // `fixed` is JSON, with a list of the values that are accepted for each name.
  void CheckFixed(const char* fixed) const { CheckFixed(json_, fixed); }
  void CheckFixed(const Json& settings, const char* fixed) const;

 private:
  std::string file_;
  Json json_;
};

}  // namespace lionet::huggingface
