#include "base/plugins.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/fail.h"

namespace lionet {

// Given a bare name, dlopen would search the system's folders instead of the working one.
void LoadPlugin(const std::string& path) {
  if (dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW) == nullptr) {
    throw BadInput("cannot load the plug-in {}", dlerror());
  }
}

}  // namespace lionet
