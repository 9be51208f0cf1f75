// Named implementations of one interface: layers, updaters, readers, back ends and the like.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace lionet {

// Filled while a library loads, by `const Registration<T>` objects at namespace scope.
template <typename T>
class Registry {
 public:
  // Null if nothing has that name.
  static const T* Find(const std::string& name) {
    const auto found = Entries().find(name);
    return found == Entries().end() ? nullptr : &found->second;
  }

  static std::vector<std::string> Names() {
    std::vector<std::string> names;
    for (const auto& entry : Entries()) names.push_back(entry.first);
    return names;
  }

  // A later entry replaces an earlier one of the same name, but keeps its traits if it has none.
  static void Add(const std::string& name, T entry) {
    if constexpr (requires { entry.traits = nullptr; }) {
      if (const T* earlier = Find(name); earlier && !entry.traits) entry.traits = earlier->traits;
    }
    Entries().insert_or_assign(name, std::move(entry));
  }

 private:
  static std::map<std::string, T>& Entries() {
    static std::map<std::string, T> entries;
    return entries;
  }
};

// Registers one entry under each of its spellings.
template <typename T>
struct Registration {
  Registration(std::initializer_list<const char*> names, const T& entry) {
    for (const char* name : names) Registry<T>::Add(name, entry);
  }
};

}  // namespace lionet
