#include "base/build_info.h"

#include <dlfcn.h>

#include "build_facts.h"

namespace lionet {

std::string Version() { return PACKAGE_VERSION; }

std::string BuildSummary() { return LIONET_SUMMARY; }

std::filesystem::path SiteConfigPath() { return LIONET_SITE_CONFIG; }

std::filesystem::path InstalledProgram() {
  const std::filesystem::path configured = LIONET_PROGRAM;
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&InstalledProgram), &library);
  const std::filesystem::path moved =
      std::filesystem::weakly_canonical(library.dli_fname).parent_path() /
      configured.lexically_relative(LIONET_LIBDIR);
  return std::filesystem::exists(moved) ? moved.lexically_normal() : configured;
}

}  // namespace lionet
